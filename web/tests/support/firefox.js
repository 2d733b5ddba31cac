// Headless Firefox, driven over WebDriver BiDi. Playwright drives only its own build of it.

import { EventEmitter, once } from 'node:events';
import { existsSync } from 'node:fs';
import { createServer } from 'node:http';
import { delimiter, join } from 'node:path';
import { json } from 'node:stream/consumers';
import { launch } from 'puppeteer-core';

const onPath = process.env.PATH.split(delimiter).flatMap((folder) =>
  ['firefox-esr', 'firefox'].map((name) => join(folder, name)),
);

/** Its path, if there is one. */
export const FIREFOX = process.env.FIREFOX ?? onPath.find(existsSync);

/** The tests' servers have no names, so the first of these leaves Firefox nothing else to reach. */
const QUIET = {
  'network.dns.disabled': true,
  'network.trr.mode': 5,
  'network.proxy.type': 0,
  'network.captive-portal-service.enabled': false,
  'network.connectivity-service.enabled': false,
  'dom.push.connection.enabled': false,
  'browser.region.update.enabled': false,
  'browser.region.network.url': '',
  'app.normandy.enabled': false,
  'app.update.disabledForTesting': true,
  'extensions.systemAddon.update.enabled': false,
  'extensions.update.enabled': false,
  'media.gmp-manager.updateEnabled': false,
  'datareporting.healthreport.uploadEnabled': false,
  'datareporting.policy.dataSubmissionEnabled': false,
  'datareporting.usage.uploadEnabled': false,
  'toolkit.telemetry.unified': false,
};

/** Spare processes only cost time here. */
const LEAN = { 'dom.ipc.processPrelaunch.enabled': false, 'browser.newtab.preload': false };

export function launchFirefox() {
  return launch({
    browser: 'firefox',
    executablePath: FIREFOX,
    extraPrefsFirefox: { ...QUIET, ...LEAN },
    timeout: 0,
    protocolTimeout: 600_000,
  });
}

/**
 * Ends the driver's session, and gives a stand-in for `page` that can only `evaluate`.
 *
 * During a session, Firefox 153 hangs in about one of twenty calls of `new Worker` that a worker makes, even on a page
 * with nothing else. So here the page asks a server of the test for each script, and sends it the last one's result.
 */
export async function withoutDriver(t, browser, page) {
  const requests = new EventEmitter();
  const relay = createServer(async (request, response) => requests.emit('ask', await json(request), response));
  await once(relay.listen(0, '127.0.0.1'), 'listening');
  t.after(() => relay.close().closeAllConnections());

  const firstRequest = once(requests, 'ask');
  await page.evaluate(followScripts, `http://127.0.0.1:${relay.address().port}`);
  let [, waiting] = await firstRequest;
  await browser.disconnect();
  return {
    async evaluate(script, ...values) {
      const answered = once(requests, 'ask');
      waiting.setHeader('access-control-allow-origin', '*').end(`(${script})(...${JSON.stringify(values)})`);
      const [{ value, error }, next] = await answered;
      waiting = next;
      if (error) throw new Error(error);
      return value;
    },
  };
}

/** Runs in the page, and returns at once. */
function followScripts(relay) {
  const follow = async (outcome) => {
    const response = await fetch(relay, { method: 'POST', body: JSON.stringify(outcome) });
    const run = async () => new Function(`return ${await response.text()}`)();
    follow(
      await run().then(
        (value) => ({ value }),
        (thrown) => ({ error: String(thrown) }),
      ),
    );
  };
  follow({});
}
