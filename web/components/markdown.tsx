import { Lexer, type MarkedToken, type Token } from 'marked';
import { type ComponentChild, h, type VNode } from 'preact';
import { useMemo } from 'preact/hooks';

/** The lexer is slow on many unclosed Markdown delimiters, so text over these limits is shown unformatted. */
const MAX_LENGTH = 200_000;
const MAX_DELIMITERS_PER_PARAGRAPH = 1000;

/**
 * Renders `text` from lexer tokens, never as HTML, so that embedded HTML is displayed literally and loads no resource.
 */
export function Markdown({ text }: { text: string }): VNode {
  return useMemo(() => <div class="markdown">{renderMarkdown(text) ?? <pre>{text}</pre>}</div>, [text]);
}

function renderMarkdown(text: string): ComponentChild[] | undefined {
  const isDense = (paragraph: string): boolean => paragraph.split(/[*_[<>~`]/).length > MAX_DELIMITERS_PER_PARAGRAPH;
  if (text.length > MAX_LENGTH || text.split('\n\n').some(isDense)) return undefined;
  try {
    return renderTokens(Lexer.lex(text, { gfm: true }));
  } catch {
    return undefined;
  }
}

function renderTokens(tokens: Token[]): ComponentChild[] {
  return (tokens as MarkedToken[]).map(renderToken);
}

function renderToken(token: MarkedToken): ComponentChild {
  switch (token.type) {
    case 'heading':
      return h(`h${Math.min(token.depth + 1, 6)}`, null, renderTokens(token.tokens));
    case 'paragraph':
      return <p>{renderTokens(token.tokens)}</p>;
    case 'blockquote':
    case 'strong':
    case 'em':
    case 'del':
      return h(token.type, null, renderTokens(token.tokens));
    case 'list':
      return token.ordered ? (
        <ol start={Number(token.start)}>{renderTokens(token.items)}</ol>
      ) : (
        <ul>{renderTokens(token.items)}</ul>
      );
    case 'list_item':
      return <li>{renderTokens(token.tokens)}</li>;
    case 'table':
      return (
        <table>
          <thead>
            <tr>{token.header.map((cell) => h('th', null, renderTokens(cell.tokens)))}</tr>
          </thead>
          <tbody>
            {token.rows.map((row) => h('tr', null, ...row.map((cell) => h('td', null, renderTokens(cell.tokens)))))}
          </tbody>
        </table>
      );
    case 'code':
      return <pre>{token.text}</pre>;
    case 'codespan':
      return <code>{token.text}</code>;
    case 'hr':
    case 'br':
      return h(token.type, null);
    case 'escape':
      return token.text;
    case 'text':
      return token.tokens ? renderTokens(token.tokens) : token.raw;
    case 'space':
      return null;
    default:
      // HTML, links and images are shown as source, because the text of a link could hide its target.
      return token.raw;
  }
}
