const { once } = require("node:events");
const http = require("node:http");

/** Serves on a free loopback port, which $SITE_URL then names. Returns the function that stops it. */
exports.serve = async (answer) => {
  const server = http.createServer(answer);
  await once(server.listen(0, "127.0.0.1"), "listening");
  process.env.SITE_URL = `http://127.0.0.1:${server.address().port}`;
  return () => server.close().closeAllConnections();
};
