// The global set-up: a small shop.

const { json } = require("node:stream/consumers");
const planted = require("./planted.json");
const { serve } = require("./serve");

// Whatever a screenshot must cover is magenta, and the name, which it must keep, is green.
const LOGIN_PAGE = `<!doctype html>
<title>Sign in</title>
<style>
  body { margin: 0 }
  .row { display: block; box-sizing: border-box; width: 300px; height: 40px; border: 0; background: #f0f }
</style>
<input class="row" aria-label="Name" style="background: #0f0">
<input class="row" aria-label="Password" type="password">
<input class="row" aria-label="API key">
<iframe class="row" srcdoc="<body style='margin:0'><input autocomplete='cc-number' style='width:300px;height:40px;background:#f0f'>"></iframe>
<div class="row balance">12.50</div>
<div class="row" data-testlake-hide>12 Harbour Street</div>
<button>Sign in</button>
<p role="status"></p>
<script>
  document.querySelector("button").onclick = async () => {
    const [name, password] = [...document.querySelectorAll("input")].map((input) => input.value);
    const response = await fetch("/api/login", {
      method: "POST",
      headers: { "content-type": "application/json", authorization: "Bearer ${planted.bearer}" },
      body: JSON.stringify({ name, password }),
    });
    const { message } = await response.json();
    console.log("login answered " + response.status + " for password " + password);
    document.querySelector("[role=status]").textContent = message;
  };
</script>`;

async function answer(request, response) {
  const { pathname } = new URL(request.url, "http://127.0.0.1");
  if (pathname === "/api/login") {
    const { name } = await json(request);
    const locked = name === "locked";
    response.writeHead(locked ? 403 : 200, { "content-type": "application/json" });
    response.end(JSON.stringify({ message: locked ? "Account locked" : "Welcome" }));
  } else if (pathname === "/login") {
    response.writeHead(200, { "content-type": "text/html", "set-cookie": `session=${planted.cookie}; HttpOnly` });
    response.end(LOGIN_PAGE);
  } else {
    response.writeHead(204).end();
  }
}

module.exports = () => serve(answer);
