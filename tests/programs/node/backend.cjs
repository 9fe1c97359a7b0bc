// A cluster of two workers that serve a socket. Each request takes 2 ms, most of it under `respond`.

const cluster = require("node:cluster");
const http = require("node:http");

function respond(_, response) {
  const due = performance.now() + 2;
  while (performance.now() < due) JSON.stringify(process.versions);
  response.end("done");
}

if (cluster.isPrimary) {
  cluster.fork();
  cluster.fork();
} else {
  http.createServer(respond).listen(process.argv[2]);
}
