// The log keeps its end in view, unless the reader has scrolled up or is selecting text.

import { byId } from './dom.js';

const NEAR_END_PX = 8;

const log = byId('log');
const latest = byId('latest');

let isFollowing = true;
/** Text must not move under a mouse button that is down. */
let isHeld = false;
let lastTop = 0;
let lastSize = '';

function isAtEnd(): boolean {
  return log.scrollHeight - log.scrollTop - log.clientHeight < NEAR_END_PX;
}

function sizeOfLog(): string {
  return `${log.clientWidth}×${log.clientHeight}`;
}

function notePosition(): void {
  lastTop = log.scrollTop;
  lastSize = sizeOfLog();
}

function setFollowing(isOn: boolean): void {
  isFollowing = isOn;
  latest.hidden = isOn;
  log.classList.toggle('following', isOn);
}

/** Only a move upwards ends the following. Growing text moves the end, and not the reader. */
function noticeScrolling(): void {
  // The browser itself scrolls a log whose size changes, as when a keyboard opens.
  if (sizeOfLog() !== lastSize) return;
  const hasMovedUp = log.scrollTop < lastTop;
  const hasMovedDown = log.scrollTop > lastTop;
  const hasNowhereToGo = log.scrollHeight <= log.clientHeight;
  if (hasMovedUp && !isAtEnd()) setFollowing(false);
  if ((hasMovedDown && isAtEnd()) || hasNowhereToGo) setFollowing(true);
  notePosition();
}

function keepEndInView(): void {
  if (isFollowing && !isHeld) log.scrollTop = log.scrollHeight;
  notePosition();
}

/** Changes the log's content. A scroll that has not been reported yet still counts. */
export function whileFollowing(change: () => void): void {
  noticeScrolling();
  change();
  keepEndInView();
}

export function follow(): void {
  setFollowing(true);
  keepEndInView();
}

/** What the reader unfolds stays where it is. */
export function stayHere(): void {
  setFollowing(isAtEnd());
}

function release(): void {
  if (!isHeld) return;
  isHeld = false;
  const selection = getSelection();
  if (selection && !selection.isCollapsed && log.contains(selection.anchorNode)) stayHere();
}

export function startFollowing(): void {
  const observer = new ResizeObserver(keepEndInView);
  observer.observe(log);
  observer.observe(byId('turns'));
  log.onscroll = noticeScrolling;
  // A slow wheel moves less in a frame than `NEAR_END_PX`, and would be pulled back for ever.
  log.addEventListener('wheel', ({ deltaY }) => deltaY < 0 && log.scrollTop > 0 && setFollowing(false), {
    passive: true,
  });
  log.onpointerdown = ({ pointerType, button }) => {
    isHeld = pointerType === 'mouse' && button === 0;
  };
  for (const type of ['pointerup', 'pointercancel', 'blur']) addEventListener(type, release);
  latest.onclick = () => {
    follow();
    log.focus();
  };
}
