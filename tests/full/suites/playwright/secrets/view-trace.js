// view-trace.js TRACE: opens a trace in Playwright's viewer, and prints as JSON the actions that it
// lists and the text of the page's snapshot at the failed assertion.

const { readFile } = require("node:fs/promises");
const path = require("node:path");
const { chromium } = require("@playwright/test");
const launchOptions = require("../chromium");
const { serve } = require("../serve");

const VIEWER = path.join(path.dirname(require.resolve("playwright-core/package.json")), "lib/vite/traceViewer");
const MEDIA_TYPES = { ".html": "text/html", ".js": "text/javascript", ".css": "text/css" };

async function answer(request, response) {
  const { pathname } = new URL(request.url, "http://127.0.0.1");
  const file = pathname === "/trace.zip" ? process.argv[2] : path.join(VIEWER, pathname);
  const content = await readFile(file).catch(() => undefined);
  const type = MEDIA_TYPES[path.extname(file)] ?? "application/octet-stream";
  response.writeHead(content ? 200 : 404, { "content-type": type }).end(content);
}

async function main() {
  const stop = await serve(answer);
  const origin = process.env.SITE_URL;
  const browser = await chromium.launch(launchOptions);
  try {
    const page = await browser.newPage();
    page.setDefaultTimeout(60_000);
    await page.goto(`${origin}/index.html?trace=${origin}/trace.zip`);
    const actions = page.getByTestId("actions-tree").getByRole("treeitem");
    await actions.filter({ hasText: "toHaveText" }).click();
    const snapshot = page.frameLocator("iframe.snapshot-visible[name=snapshot]");
    await snapshot.getByRole("heading").waitFor();
    const seen = { actions: await actions.allInnerTexts(), page: await snapshot.locator("body").innerText() };
    console.log(JSON.stringify(seen));
  } finally {
    await browser.close();
    stop();
  }
}

main();
