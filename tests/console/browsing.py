"""The console in the system's Chromium, driven as a person would drive it."""

import shutil
import time
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
PATIENCE_MS = 60_000
# Each window would load two hidden pages for its address bar, which cost as much as opening the console.
_UNUSED_FEATURES = (
    "WebUIOmniboxPopup,WebUIOmniboxAimPopup,PreloadTopChromeWebUI,SpareRendererForSitePerProcess"
)
# Chromium reads only the last `--disable-features`, so those of Playwright's own are repeated.
_PLAYWRIGHT_FEATURES = (
    "AvoidUnnecessaryBeforeUnloadCheckSync,DestroyProfileOnBrowserClose,HttpsUpgrades,LensOverlay,"
    "HttpsFirstBalancedModeAutoEnable,MediaRouter,PaintHolding,SuppressFullscreenFromUnfocusedView,"
    "ThirdPartyStoragePartitioning,AvoidCorsURLLoaderRestartOnRedirect,OptimizationHints,"
    "NetworkTimeServiceQuerying,AimEnabled,PreconnectToSearch"
)
# An emulated GPU and a process for each tab would cost more time than the tests themselves.
_THRIFTY = [
    "--disable-gpu",
    "--disable-software-rasterizer",
    "--process-per-site",
    f"--disable-features={_UNUSED_FEATURES},{_PLAYWRIGHT_FEATURES}",
]


@contextmanager
def chromium():
    expect.set_options(timeout=PATIENCE_MS)
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=CHROMIUM, args=_THRIFTY) as browser,
    ):
        yield browser


class Person:
    """One browser profile. Its tabs share cookies and connections, and all that they log is kept."""

    def __init__(self, browser, url, **options):
        defaults = {"viewport": {"width": 1100, "height": 700}, "locale": "en-US", "reduced_motion": "reduce"}
        self.context = browser.new_context(base_url=url, **defaults | options)
        self.context.set_default_timeout(PATIENCE_MS)
        self.errors = []
        self.context.on("weberror", lambda error: self.errors.append(f"{error.error} {error.error.stack}"))
        self.context.on("console", self._note)

    def _note(self, message):
        if message.type in ("error", "warning"):
            self.errors.append(f"{message.text} {message.location['url']}")

    def open(self, route=""):
        page = self.context.new_page()
        page.goto(f"/#/{route}")
        return page

    def api(self, method, path, body=None):
        response = self.context.request.fetch(f"/v1/{path}", method=method, data=body)
        assert response.ok, response.text()
        return response.json()

    def start(self, flow_id, **variables):
        return self.api("POST", "instances", {"flowId": flow_id, "variables": variables})["processInstId"]

    def watch(self, flow_id, **variables):
        return self.open(f"runs/{self.start(flow_id, **variables)}")

    def excuse(self, *texts):
        """Chromium itself logs each refused or failed request. A test names those that it caused."""
        self.errors[:] = [error for error in self.errors if not any(text in error for text in texts)]


def _in_front(within):
    """A tab in the background draws only once a second."""
    getattr(within, "page", within).bring_to_front()
    return within


def button(within, name):
    return _in_front(within).get_by_role("button", name=name, exact=True)


def run_id(page):
    page.wait_for_url("**/runs/*")
    return page.url.rpartition("/")[2]


def task(page, activity_id):
    return _in_front(page).locator(f'.task[data-activity="{activity_id}"][data-closed="false"]')


def node(page, activity_id):
    return _in_front(page).locator(f'.node[data-activity="{activity_id}"]')


def entry(page, activity_id):
    return _in_front(page).locator(f'.entry[data-activity="{activity_id}"]')


def edge(page, origin, target):
    return _in_front(page).locator(f'.edge[data-from="{origin}"][data-to="{target}"]')


def variable(page, name):
    return _in_front(page).locator(f'[data-section="variables"] > dl > [data-key="{name}"] > dd')


def expect_status(page, label):
    expect(_in_front(page).locator("h1 .badge")).to_have_text(label)


def transcript(person, page):
    """The timeline's text, once it has caught up with the server."""
    last = person.api("GET", f"instances/{run_id(page)}")["lastEventId"]
    expect(_in_front(page).locator(".run-timeline")).to_have_attribute("data-last-event", str(last))
    return page.locator(".following").inner_text()


def wait_until_held(page, routes, count=1):
    """A request's event comes before its route's handler, which runs only while the test calls Playwright."""
    give_up_at = time.monotonic() + PATIENCE_MS / 1000
    while len(routes) < count:
        assert time.monotonic() < give_up_at, f"{len(routes)} of {count} requests came"
        page.wait_for_timeout(10)


def caller(user, roles=""):
    return {"X-Trioflow-User": user, "X-Trioflow-Roles": roles}
