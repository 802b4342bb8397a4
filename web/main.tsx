import { render } from 'preact';
import { App } from './app.tsx';
import { applyTheme } from './components/controls.tsx';
import { connectToFeed } from './state/feed.ts';

applyTheme();
connectToFeed();
render(<App />, document.body.appendChild(document.createElement('div')));
