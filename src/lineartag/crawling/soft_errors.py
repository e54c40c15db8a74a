"""Detection of soft errors: responses with status 200 that contain an error message, a login form or a CAPTCHA."""

import re

from lxml.html import HtmlElement

from lineartag.crawling.outcomes import CrawlError, CrawlState

# A longer text is an article, even if it discusses errors or has a login form beside it.
MAX_SOFT_ERROR_LENGTH = 1_500
# Up to this length the text and the markup are checked too, and not only the headings.
MAX_NOTICE_LENGTH = 400

_TITLE_PARTS = re.compile(r"\s+[-|–—·•/]\s+|[:.!?…,|()]+\s*")
_MISSING = (
    r"(error |ошибка )?4(04|10)( error)?( (page |file )?not found| gone)?|(page|file|article|post|nothing) (not )?found"
    r"|not found|((this|that|the) )?page (does not|doesn.t|no longer) exists?|(404 )?страница не (найдена|существует)"
    r"|((this|that|the) )?page (can.t|cannot|could not|couldn.t) be found|ничего не найдено|seite nicht gefunden"
    r"|page (non trouvée|introuvable)|página no encontrada"
)
_ERROR = (
    r"(an )?(unexpected |internal |server |database |application )*error( (has )?occurred)?|(error |ошибка )?50[0-4]"
    r"|(50[0-4] )?(internal server error|bad gateway|gateway time-?out|service (temporarily )?unavailable)"
    r"|something went wrong|error establishing a database connection|(site )?(under|down for) maintenance"
    r"|(429 )?too many requests|ошибка( сервера)?|(сайт|сервис) временно недоступен|технические работы"
)
_CHALLENGE = (
    r"just a moment|one moment|attention required|checking your browser.*|are you a (robot|human)|robot or human"
    r"|(please )?verify(ing)? (that )?you are (a )?human|(human|bot) verification|(security|robot|bot) check|captcha"
    r"|pardon our interruption|ddos-guard|making sure you.re not a bot|вы не робот|проверка браузера|один момент"
)
_DENIED = r"(403 )?forbidden|(401 )?unauthori[sz]ed|access (is )?denied|request blocked|доступ (запрещ[её]н|ограничен)"
_LOGIN = r"(please )?(log ?in|sign ?in|log on)( (to|or|required)\b.*)?|вход( (в|на) .*)?|войти|авторизация|anmelden"
_CHALLENGE_WORDS = (
    r"checking (if the site connection is secure|your browser before)|verify(ing)? (that )?you are (a )?human"
    r"|(you are|you.re) not a (ro)?bot|unusual traffic from your|enable javascript and cookies to continue|вы не робот"
)
_CHALLENGE_MARKUP = (
    "//*[@id='challenge-form' or @id='challenge-running' or @id='cf-challenge-running' or @id='px-captcha'"
    " or @id='anubis_challenge' or contains(@src, 'captcha-delivery.com') or contains(@src, '_Incapsula_Resource')]"
)
# Many sites have a login form in the template of every page, including short ones.
_PASSWORD_FORM = """//input[@type='password'][not(//article or ancestor::*[
    self::header or self::nav or self::aside or self::footer or self::dialog or @hidden
    or contains(@class, 'modal') or contains(@class, 'sidebar') or contains(@id, 'sidebar')
])]"""
_MISSING_WORDS = r"page (that )?you (are|were|.re) looking for (does|could|can|is|was)|страница не найдена"
_LOGIN_WORDS = r"(log|sign) ?in to (continue|view|read|see)|you (must|need to) (be logged|log|sign) ?in"
_SCRIPT_WORDS = r"(enable|turn on|requires?) javascript|javascript (is )?(required|disabled)|включите javascript"
CHALLENGE_MESSAGE = "The site showed a check for robots in place of the page."


def raise_for_soft_error(tree: HtmlElement, text: str) -> None:
    """Raise CrawlError if the page is a soft error. `text` is its extracted main text."""
    if len(text) > MAX_SOFT_ERROR_LENGTH:
        return
    headings = [" ".join(element.text_content().lower().split()) for element in tree.xpath("(//title)[1] | (//h1)[1]")]
    split_headings = [[part for part in _TITLE_PARTS.split(heading) if part] for heading in headings]
    is_short = len(text) <= MAX_NOTICE_LENGTH
    notice = " ".join(text.lower().split()) if is_short else ""
    # "Login | Shop" is a soft error. "Error: cannot find module x" is an article, as its long second part shows.
    is_notice = is_short and not tree.xpath("//article")
    labels = [part for parts in split_headings if is_notice or _is_label(parts) for part in parts]

    def has_label(pattern: str) -> bool:
        return any(re.fullmatch(pattern, label) for label in labels)

    if has_label(_CHALLENGE) or re.search(_CHALLENGE_WORDS, notice) or (is_short and tree.xpath(_CHALLENGE_MARKUP)):
        raise CrawlError(CHALLENGE_MESSAGE)
    if has_label(_MISSING) or re.search(_MISSING_WORDS, notice):
        raise CrawlError("The page says that it does not exist.", CrawlState.GONE)
    if has_label(_ERROR):
        raise CrawlError("The site showed an error page.", CrawlState.RETRYING)
    if has_label(_DENIED):
        raise CrawlError("The page says that access is denied.")
    if has_label(_LOGIN) or re.search(_LOGIN_WORDS, notice) or (is_short and tree.xpath(_PASSWORD_FORM)):
        raise CrawlError("The page requires a login.")
    if re.search(_SCRIPT_WORDS, notice):
        raise CrawlError("The page shows its text only with JavaScript.")


def _is_label(heading_parts: list[str]) -> bool:
    return all(len(part.split()) <= 3 for part in heading_parts[1:])
