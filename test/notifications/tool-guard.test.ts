import { join } from 'node:path';
import { beforeAll, describe, expect, test } from 'vitest';
import { isOutboundTool } from '../../src/notifications/tool-guard/index.ts';
import { Sandbox } from '../support/index.ts';

/** `name` is a tool, or a server and a tool separated by a space. */
const isDenied = (name) => (name.includes(' ') ? isOutboundTool(...name.split(' ')) : isOutboundTool('tools', name));

test('tools that send or delete messages and calendar events are outbound', () => {
  const names = [
    ...['gmail_send_draft', 'replyToEmail', 'post-chat-message', 'calendar_create_event', 'sendSMS', 'SEND_EMAIL'],
    ...['gmail trash_thread', 'claude_ai_Gmail mark_spam', 'slack chat.postMessage', 'GoogleCalendar update_event'],
    ...['outlook forward', 'gmail get_and_send_draft', 'thrum-mail send'],
    ...['gmail sendmail', 'slack conversations_add_message', 'twitter post_tweet', 'create_tweet', 'queue send_email'],
  ];
  expect(names.filter(isDenied)).toEqual(names);
});

test('tools with similar names, generic tools and issue comments are not outbound', () => {
  const names = [
    ...['gmail_create_draft', 'list_sent_mail', 'resend_code', 'port_forward', 'send_keys', 'delete_file'],
    ...['thrum send_mail', 'gmail list_spam', 'mattermost get_post', 'calendar list_events', 'postgres query'],
    ...['mail-and-calendar create_draft', 'github create_issue'],
    ...['sqs send_message', 'gmail add_message_label', 'anthropic create_message', 'twitter search_tweets'],
    ...['github add_issue_comment', 'browser click', 'zapier run_action'],
  ];
  expect([...names, 'gmail send'].filter(isDenied)).toEqual(['gmail send']);
});

describe('without an answer from the supervisor', () => {
  const buildClaudePayload = (tool_name, tool_input = {}) => ({ hook_event_name: 'PreToolUse', tool_name, tool_input });
  const CLAUDE_DENIAL = { hookSpecificOutput: { hookEventName: 'PreToolUse', permissionDecision: 'deny' } };
  const SEND_MAIL_PAYLOAD = buildClaudePayload('mcp__gmail__send_email');
  let sandbox: Sandbox;

  async function runHook(payload, env = {}) {
    const output = await sandbox.thrum('hook native', { input: JSON.stringify(payload), env });
    return output && JSON.parse(output);
  }

  beforeAll(async () => {
    sandbox = new Sandbox();
    await sandbox.createRepository();
    sandbox.configure({ outbound: { allow: ['slack__*'] } });
    await sandbox.thrum('team');
    await sandbox.thrum('daemon stop');
    return () => sandbox.destroy();
  });

  test("the hook denies a tool in each runtime's format, and starts no supervisor", async () => {
    const codexEdit = buildClaudePayload('apply_patch', { command: '*** Update File: .thrum/voice.md\n' });
    const cases = [
      [SEND_MAIL_PAYLOAD, CLAUDE_DENIAL],
      [buildClaudePayload('Write', { file_path: join(sandbox.repo, '.thrum/voice.md') }), CLAUDE_DENIAL],
      [{ ...codexEdit, session_id: 'session', cwd: sandbox.repo }, CLAUDE_DENIAL],
      [
        { hook_event_name: 'BeforeTool', mcp_context: { server_name: 'gmail', tool_name: 'send' } },
        { decision: 'deny' },
      ],
      [{ type: 'mcp', server: 'gmail', tool: 'send' }, { refusal: expect.stringContaining('thrum refuses send') }],
    ];
    for (const [payload, expected] of cases) expect(await runHook(payload)).toMatchObject(expected);
    expect(await sandbox.getSupervisorPid()).toBe(null);
  });

  test.each(['mcp__slack__post_message', 'mcp__gmail__create_draft'])('the hook allows %s', async (tool) => {
    expect(await runHook(buildClaudePayload(tool))).toBe('');
  });

  test('the hook denies a tool if the supervisor rejects the launch id, or does not respond', async () => {
    await sandbox.thrum('daemon start');
    expect(await runHook(SEND_MAIL_PAYLOAD, { THRUM_LAUNCH_ID: 'ended.launch' })).toMatchObject(CLAUDE_DENIAL);
    process.kill(await sandbox.getSupervisorPid(), 'SIGSTOP');
    expect(await runHook(SEND_MAIL_PAYLOAD)).toMatchObject(CLAUDE_DENIAL);
  });
});
