"""Authentication on the page, in Chromium."""

import time

from playwright.sync_api import expect

from support import is_unauthenticated, wait_until


def test_sign_in_is_required_until_the_owners_link_is_opened(anonymous_page, stack):
    page = anonymous_page
    calls = []
    page.on("request", lambda request: request.method == "POST" and calls.append(request.url))
    for address in ("/#/recommended?user=demo", "/operator#/users"):
        page.goto(address)
        expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
    assert calls == []

    page.goto(stack.run("link").stdout.strip())
    expect(page.get_by_label("Your name")).to_be_visible()
    session = stack.connect(page.evaluate("localStorage['lineartag.secret']"))
    assert session.get_caller().expire_time.seconds > time.time() + 11 * 3600
    assert "token" not in page.url
    page.goto("/#/?token=lt_0000000000_" + "0" * 40)
    expect(page.get_by_text("This link has expired")).to_be_visible()
    page.goto("/operator#/users")
    expect(page.get_by_role("link", name="demo")).to_be_visible()
    assert page.context.cookies() == []

    page.get_by_role("button", name="Sign out").click()
    page.reload()
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
    with session:
        wait_until(lambda: is_unauthenticated(session))


def test_token_opens_its_own_users_page_only_and_ends_with_its_key(anonymous_page, stack, user_id):
    page = anonymous_page
    backend = stack.client.create_key("shop", "write")
    with stack.connect(backend.secret) as client:
        page.goto(f"/#/recommended?user=demo&token={client.create_token(user_id).token}")
    expect(page.locator(".who")).to_have_text(user_id)
    expect(page.get_by_role("banner").get_by_role("link")).to_have_text(["LinearTag", "Rate", "For you", "Wish list"])
    page.get_by_label("Add a tag").press_sequentially("western\n")
    expect(page.locator(".tag-title b").first).to_have_text("western")
    page.locator(".pick .title").first.click()
    expect(page.locator(".similar li")).to_have_count(6)
    expect(page.get_by_role("dialog")).to_contain_text("Number 1 in the list")

    page.goto("/operator")
    expect(page.get_by_text("needs an admin key")).to_be_visible()
    page.goto("/#/rate")
    expect(page.get_by_text("6 of 20 rated")).to_be_visible()
    stack.client.revoke_key(backend.key.id)

    def is_signed_out():
        page.evaluate("location.hash = `/wishes?${Math.random()}`")
        return page.get_by_text("Your sign-in has expired").is_visible()

    wait_until(is_signed_out)


def test_admin_key_is_made_pasted_and_revoked(anonymous_page, stack):
    page = anonymous_page
    page.goto(f"/operator#/keys?token={stack.key}")
    page.get_by_role("button", name="Create a key").click()
    page.get_by_label("Scope").select_option("SCOPE_ADMIN")
    page.get_by_label("Name").press_sequentially("night shift\n")
    secret = page.get_by_label("Secret").input_value()
    page.keyboard.press("Escape")
    page.get_by_role("button", name="Sign out").click()

    page.get_by_label("admin key").fill(stack.client.create_key("reports", "read").secret)
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("takes an admin key")
    page.get_by_label("admin key").fill(f" {secret} ")
    page.keyboard.press("Enter")
    expect(page.get_by_role("row").filter(has_text="night shift")).to_contain_text("This browser")
    page.get_by_label("Revoke reports").click()
    page.get_by_role("dialog").get_by_role("button", name="Revoke").click()
    expect(page.get_by_role("row").filter(has_text="reports")).to_have_count(0)


def test_frontend_that_the_settings_name_calls_the_api_with_a_token(anonymous_page, stack, frontend, user_id):
    script = """async ([url, token]) => {
      const headers = { "Content-Type": "application/json", Authorization: `Bearer ${token}` };
      const replies = ["{}", '{"userId": "demo"}'].map((body) => fetch(url, { method: "POST", headers, body }));
      return Promise.all(replies.map(async (reply) => (await reply).json()));
    }"""
    anonymous_page.goto(frontend.url)
    url = f"{stack.web_url}/lineartag.v1.RecommenderService/GetProfile"
    own_reply, other_reply = anonymous_page.evaluate(script, [url, stack.client.create_token(user_id).token])
    assert (own_reply["profile"]["userId"], other_reply["error"]["status"]) == (user_id, "PERMISSION_DENIED")
