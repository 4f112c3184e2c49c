"""The page in headless Chromium, with a recording as its microphone, on a real server."""

import os
import shutil
from contextlib import contextmanager

import numpy as np
import pytest
import srt
from playwright.sync_api import expect, sync_playwright

from delayed_fusion import Options
from delayed_fusion_cli.engines import SECRET_VARIABLE
from tests.audio.helpers import delayed, together, write
from tests.gateway.helpers import gateway
from tests.helpers import CLIPS, FILES, TEXTS, errors, needs, silence

CHROMIUM = shutil.which("chromium")
pytestmark = needs(CHROMIUM, "chromium")
expect.set_options(timeout=60_000)
MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    speech = np.concatenate([silence(1), CLIPS[1], silence(1), CLIPS[3]])
    microphone = write(tmp_path_factory.mktemp("microphone") / "speech.wav", speech)
    flags = [
        "--use-fake-device-for-media-stream",
        f"--use-file-for-fake-audio-capture={microphone}%noloop",
        "--disable-background-networking",
    ]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=flags)


@contextmanager
def visit(browser, url, **settings):
    """No script may fail, and nothing may be asked of another address."""
    with browser.new_context(**{"permissions": ["microphone"], **settings}) as context:
        page, faults, asked = context.new_page(), [], []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda request: asked.append(request.url))
        page.goto(url)
        yield page
        assert not faults
        assert all(address.removeprefix("blob:").startswith(url) for address in asked)


@pytest.fixture
def page(browser, api):
    with visit(browser, api.url) as opened:
        yield opened


def choose(page, file):
    page.set_input_files("#file", file)
    expect(page.get_by_role("status")).to_contain_text("words.")


def text_of(page):
    return " ".join(page.locator(".word").all_inner_texts())


def test_speech_becomes_captions_that_can_be_played_and_compared(page):
    page.get_by_role("button", name="Start speaking").click()
    expect(page.locator("#transcript .partial")).not_to_be_empty()
    expect(page.locator("#transcript")).to_contain_text("himself")
    page.get_by_role("button", name="Stop").click()
    expect(page.get_by_role("status")).to_contain_text("Stopped")
    assert errors(f"{TEXTS[1]} {TEXTS[3]}", text_of(page)) <= 2
    expect(page.locator("#transcript .partial")).to_be_empty()
    page.wait_for_function("() => player.duration > 7")
    page.get_by_label("Show what the LLM changed").click()
    expect(page.get_by_role("status")).to_contain_text("The LLM changed")
    assert page.locator(".changed").count() <= 2


def test_a_file_by_keyboard_alone(page, client):
    with page.expect_file_chooser() as chooser:
        for key in ("Tab", "Tab", "Enter"):
            page.keyboard.press(key)
    chooser.value.set_files(FILES[2])
    expect(page.get_by_role("status")).to_contain_text("words.")
    expected = client.transcribe(FILES[2])
    assert page.locator("#transcript").inner_text().strip() == expected.text
    while not page.locator(".word:focus").count():
        page.keyboard.press("Tab")
    page.evaluate("() => { player.onseeking = () => (window.sought = player.currentTime) }")
    for key in ("End", "ArrowLeft", "Enter"):
        page.keyboard.press(key)
    sought = page.wait_for_function("() => window.sought").json_value()
    assert sought == pytest.approx(expected.words[-2].start - 0.15, abs=0.1)
    with page.expect_download() as download:
        for key in ("Tab", "Tab", "Tab", "Enter"):
            page.keyboard.press(key)
    assert download.value.suggested_filename == "austen-0890.srt"
    cues = srt.parse(download.value.path().read_text())
    assert " ".join(cue.content for cue in cues).split() == expected.text.split()


def test_it_marks_doubtful_words_and_those_that_the_llm_changed(page, client, tmp_path):
    noise = np.random.default_rng(0).normal(0, 0.02, len(CLIPS[0])).astype("f4")
    choose(page, file := write(tmp_path / "noisy.wav", CLIPS[0] + noise))
    fused, plain = (client.transcribe(file, o).words for o in (None, Options(fusion="none")))
    doubtful = [word.word for word in fused if word.confidence < 0.6]
    assert page.locator(".word.doubtful").all_inner_texts() == doubtful != []
    page.get_by_label("Show what the LLM changed").click()
    expect(page.get_by_label("Show what the LLM changed")).to_be_checked()
    before, after = ({word.word for word in words} for words in (plain, fused))
    assert set(page.locator(".changed").all_inner_texts()) >= after - before != set()
    assert set(page.locator("del").all_inner_texts()) >= before - after
    assert page.locator(".changed").count() < len(fused) / 2
    page.get_by_label("Show what the LLM changed").click()
    expect(page.locator("del, .changed")).to_have_count(0)


def test_names_and_words_stay_text(page):
    page.get_by_text("Context and hotwords").click()
    page.get_by_label("Hotwords").fill("<i>man</i> = young man")
    choose(page, {"name": f"{MARKUP}.flac", "mimeType": "", "buffer": FILES[1].read_bytes()})
    expect(page.get_by_role("status")).to_contain_text(MARKUP)
    assert text_of(page).endswith("<i>man</i>")
    assert not page.locator("img, i").count()


def test_a_dropped_call_on_a_phones_screen(browser, api, tmp_path):
    call = write(tmp_path / "call.flac", together(delayed(CLIPS[1], 4), CLIPS[3]))
    make = """([name, bytes]) => {
        const dropped = new DataTransfer();
        dropped.items.add(new File([new Uint8Array(bytes)], name));
        return dropped;
    }"""
    with visit(browser, api.url, viewport={"width": 320, "height": 640}) as page:
        dropped = page.evaluate_handle(make, ["a" * 80 + ".flac", list(call.read_bytes())])
        page.dispatch_event("body", "drop", {"dataTransfer": dropped})
        expect(page.get_by_role("status")).to_contain_text("words.")
        turns = page.locator("#transcript p").all()
        assert [turn.get_attribute("data-channel") for turn in turns] == ["1", "0"]
        assert page.evaluate("() => document.documentElement.scrollWidth") <= 320


def test_it_says_what_is_wrong_with_a_file(page):
    page.set_input_files("#file", {"name": "a.wav", "mimeType": "", "buffer": b"words " * 99})
    expect(page.get_by_role("alert")).to_contain_text("not audio")


def test_it_says_that_the_microphone_is_denied(browser, api):
    with visit(browser, api.url, permissions=[]) as page:
        page.get_by_role("button", name="Start speaking").click()
        expect(page.get_by_role("alert")).to_contain_text("microphone was denied")


def test_it_asks_for_the_secret_and_says_when_the_server_has_gone(browser, server):
    secret = "c2VjcmV0/c2Vj+cmV0c2U="
    with (
        gateway(server.url, env=os.environ | {SECRET_VARIABLE: secret}) as api,
        visit(browser, api.url) as page,
    ):
        expect(page.get_by_role("alert")).to_have_text("Enter this server's secret.")
        page.keyboard.type(secret)
        page.get_by_role("button", name="Start speaking").click()
        expect(page.locator(".word").first).to_be_visible()
        api.process.terminate()
        expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
        expect(page.get_by_role("button", name="Start speaking")).to_be_visible()
        assert text_of(page).startswith("he")
