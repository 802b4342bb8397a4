// A minimal durable feed, used as the lower bound. It syncs one line to disk per call, replies, and broadcasts events
// in batches.
const { fdatasyncSync, openSync, writeSync } = require('node:fs');
const { Sender, WebSocketServer } = require('ws');

const file = openSync(process.argv[2], 'a');
const sockets = [];
let pendingFrames = [];

const server = new WebSocketServer({ host: '127.0.0.1', port: 0 }, () => console.log(server.address().port));
server.on('connection', (client, { socket }) => {
  sockets.push(socket);
  client.on('error', () => client.terminate());
  client.send('{"type":"status"}');
  client.on('message', (call) => {
    // The padding approximates the sizes of an agent's record, the response and the event.
    writeSync(file, String(call).padEnd(1200));
    fdatasyncSync(file);
    client.send(''.padEnd(700));
    pendingFrames.push(...Sender.frame(Buffer.from(String(call).padEnd(220)), { fin: true, opcode: 1 }));
  });
});

setInterval(() => {
  const bytes = Buffer.concat(pendingFrames);
  pendingFrames = [];
  if (bytes.length > 0) for (const socket of sockets) socket.write(bytes);
}, 30);
