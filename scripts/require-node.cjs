// Prints an error and exits if Node is older than `engines.node`. This file uses only syntax that old versions parse.
// Hooks are exempt: an agent started before an upgrade still calls the old Node, and its events must not be lost.
if (Number.parseInt(process.versions.node, 10) < 26 && process.argv[2] !== 'hook') {
  console.error(`thrum requires Node 26 or newer; found ${process.version} at ${process.execPath}.`);
  process.exit(1);
}
