// The global set-up: a page in which nothing marks a secret for the reporter.

const { serve } = require("../serve");
const planted = require("./planted.json");

const LOGIN_PAGE = `<!doctype html>
<title>Harbour Supplies</title>
<style>
  body { margin: 24px; font: 22px sans-serif }
  input, button { font: inherit }
</style>
<h1>Harbour Supplies</h1>
<p><label>Name <input></label></p>
<p><label>Password <input type="password"></label></p>
<p>API key: ${planted.page_text}</p>
<button>Sign in</button>
<p role="status"></p>
<script>
  document.querySelector("button").onclick = async () => {
    const [name, password] = [...document.querySelectorAll("input")].map((input) => input.value);
    const response = await fetch("/api/login", {
      method: "POST",
      headers: { "content-type": "application/json", "x-api-key": "${planted.header}" },
      body: JSON.stringify({ name, password }),
    });
    const { message } = await response.json();
    console.log("login answered " + response.status + " with client_secret=${planted.console}");
    document.querySelector("[role=status]").textContent = message;
  };
</script>`;

function answer(request, response) {
  const { pathname } = new URL(request.url, "http://127.0.0.1");
  if (pathname === "/api/login") {
    response.writeHead(403, { "content-type": "application/json" });
    response.end(JSON.stringify({ message: "Account locked", refresh_token: planted.body }));
  } else if (pathname === "/login") {
    response.writeHead(200, { "content-type": "text/html", "set-cookie": `shop=${planted.cookie}; HttpOnly` });
    response.end(LOGIN_PAGE);
  } else {
    response.writeHead(204).end();
  }
}

module.exports = () => serve(answer);
