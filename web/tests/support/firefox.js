// Headless Firefox, driven over WebDriver BiDi. Playwright drives only its own build of it.

import { existsSync } from 'node:fs';
import { delimiter, join } from 'node:path';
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
