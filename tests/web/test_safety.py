"""Data stays text, and another site in the same browser gets nothing."""

from playwright.sync_api import expect

from lineartag.client import Item, ItemTag
from web.browser import serve_pages

# Run on another origin. Returns the outcome of each kind of request to the page's origin, with a valid key.
CROSS_ORIGIN_SCRIPT = """async ([target, key]) => {
  const api = `${target}/lineartag.v1.RecommenderService`;
  const body = JSON.stringify({ feedback: [{ userId: "victim", itemId: "alien", value: 1 }] });
  const json = { method: "POST", headers: { "Content-Type": "application/json", Authorization: `Bearer ${key}` } };
  const settled = (promise) => promise.then(() => "reached", () => "refused");
  const embed = (name, attributes) => new Promise((onload, onerror) =>
    document.body.append(Object.assign(document.createElement(name), { onload, onerror, ...attributes })));
  await embed("iframe", { src: `${target}/operator` });
  return Promise.all([
    fetch(`${api}/GetProfile`, { ...json, body: '{"userId": "demo"}' }),
    fetch(`${api}/WriteFeedback`, { ...json, body }),
    fetch(`${api}/WriteFeedback`, { method: "POST", body, mode: "no-cors" }),
    fetch(`${api}/WriteFeedback`, { method: "POST", body: new Blob([body]), mode: "no-cors" }),
    embed("script", { src: `${target}/static/lib/api.js` }),
  ].map(settled));
}"""


def test_markup_in_titles_tags_and_ids_stays_text_and_loads_nothing(page, stack):
    with serve_pages({}) as site:
        title, tag, user = (f'<img src="{site.url}/{name}" onerror="alert(1)">' for name in ("title", "tag", "user"))
        item = Item(id="<b>&id=1", title=title, summary=title, image_url=f"{site.url}/image", tags=[ItemTag(name=tag)])
        stack.client.write_items([item])
        stack.client.set_tag(user, tag, 1)
        page.goto("/")
        page.get_by_label("Your name").fill(user)
        page.keyboard.press("Enter")
        page.get_by_role("link", name="For you").click()
        expect(page.locator(".who")).to_have_text(user)
        expect(page.locator(".tag-title b").first).to_have_text(tag)
        page.get_by_role("button", name=title, exact=True).click()
        expect(page.get_by_role("dialog").get_by_role("list", name="Reasons")).to_contain_text(tag)
        expect(page.locator("img")).to_have_count(1)  # Our own mark.

        page.goto("/operator#/users")
        page.get_by_role("link", name=user).click()
        page.get_by_role("link", name=title).click()
        expect(page.get_by_role("heading", level=1)).to_have_text(title)
        expect(page.get_by_role("list", name="Tags")).to_have_text(tag)
        expect(page.locator("img")).to_have_count(1)
        assert site.requested_paths == []


def test_only_http_addresses_become_links(page):
    page.goto("/")
    addresses = ["https://a.example/", "javascript:alert(1)", " JaVa\tscript:1", "data:text/html,1", "//a.example", ""]
    script = """async (addresses) => {
      const { renderExternalLink } = await import("/static/lib/dom.js");
      return addresses.map((address) => renderExternalLink(address).href);
    }"""
    assert page.evaluate(script, addresses) == ["https://a.example/", *[None] * 5]


def test_another_origin_reads_changes_and_frames_nothing_but_may_link(page, stack):
    link = f'<a href="{stack.web_url}/#/recommended?user=victim">LinearTag</a>'
    # A page of its own, as the blocked frame is expected here.
    with serve_pages({"/": link}) as site, page.context.new_page() as page:
        page.goto(site.url)
        assert page.evaluate(CROSS_ORIGIN_SCRIPT, [stack.web_url, stack.key]) == ["refused"] * 5
        assert [frame.url.startswith(stack.web_url) for frame in page.frames] == [False, False]
        page.get_by_role("link").click()
        expect(page.locator(".pick")).to_have_count(10)
        page.go_back()
    assert stack.client.recommend("victim").new_user
