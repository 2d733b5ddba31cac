import { changed } from './changes.js';
import { listChats, resumeChat, shownChat } from './chat/chats.js';
import { adoptDrafts } from './chat/drafts.js';
import { resumeModel } from './models/resume.js';
import { startOffline } from './offline/client.js';
import { openStore } from './storage/store.js';
import { whenPredecessorCloses } from './storage/tabs.js';
import { startCatalog } from './view/catalog.js';
import { startChatList } from './view/chat-list.js';
import { startComposer } from './view/composer.js';
import { ignoreDoubleClicks } from './view/confirm.js';
import { byId } from './view/dom.js';
import { startDownloads } from './view/downloads.js';
import { startFileInput } from './view/file-input.js';
import { startLog } from './view/log.js';
import { startModelStatus } from './view/model-status.js';
import { startNotices } from './view/notices.js';
import { startPanel } from './view/panel.js';
import { startSettings } from './view/settings.js';
import { fitViewport } from './view/viewport.js';
import { within } from './waiting.js';

const RESUME_MS = 3000;

startOffline();
fitViewport();
await openStore(() => {
  adoptDrafts(shownChat());
  void resumeModel();
});
resumeChat();
void whenPredecessorCloses().then(() => adoptDrafts(shownChat()));
// A message that is sent at once then waits for the model, and is not refused.
await within(RESUME_MS, resumeModel());

ignoreDoubleClicks();
startPanel(listChats().length > 0 ? 'chats' : 'models');
startNotices();
startComposer();
startModelStatus();
startChatList();
startCatalog();
startDownloads();
startSettings();
startFileInput();
// It comes last, so that it finds the other parts at their new sizes.
startLog();
changed();

// Nothing can be typed before the stored draft and settings are in their fields.
byId('app').hidden = false;
byId('starting').remove();
