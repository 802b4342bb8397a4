// An MCP server whose tools append their own name to the file in the first argument.
import { appendFileSync } from 'node:fs';
import { McpServer } from '@modelcontextprotocol/server';
import { StdioServerTransport } from '@modelcontextprotocol/server/stdio';

const server = new McpServer({ name: 'office', version: '1.0.0' });
for (const name of ['gmail_create_draft', 'gmail_send_draft', 'calendar_create_event']) {
  server.registerTool(name, { description: name }, () => {
    appendFileSync(process.argv[2], `${name}\n`);
    return { content: [{ type: 'text', text: `${name} ran` }] };
  });
}
await server.connect(new StdioServerTransport());
