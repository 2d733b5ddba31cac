// The chat page: Markdown, directions, scrolling, and small windows.

import assert from 'node:assert/strict';
import { pageTest } from './support/chat-page.js';

const MARKUP = '<img src=x onerror="document.title=1">';
const LINES = Array.from({ length: 40 }, (_, index) => `Line ${index}`).join('\n\n');

function isAtEnd() {
  const log = document.getElementById('log');
  return log.scrollTop > 0 && log.scrollHeight - log.scrollTop - log.clientHeight < 2;
}

pageTest('a reply is safe Markdown that can be read as it streams', async ({ t, run, page, context, host, chat }) => {
  const reply = page.locator('.assistant').last();
  await context.grantPermissions(['clipboard-read', 'clipboard-write']);
  await chat.open();
  await chat.load();

  await t.test('code has a block and a Copy button, and the user’s text stays plain', async () => {
    await chat.send('Write **code**');
    await chat.write('It is **short**:\n\n```js\nif (a < b)');
    await chat.shows('if (a < b)');
    await chat.write(' {\n  go();\n}\n```\n\n3. three\n7. seven');
    await chat.finish();
    await reply.getByRole('button', { name: 'Copy' }).click();
    await reply.getByText('Copied').waitFor();
    assert.equal(await run(() => navigator.clipboard.readText()), 'if (a < b) {\n  go();\n}');
    assert.equal(await reply.locator('strong').textContent(), 'short');
    assert.deepEqual(await reply.locator('li').evaluateAll((items) => items.map(({ value }) => value)), [3, 7]);
    assert.equal(await page.textContent('.user'), 'Write **code**');
  });

  await t.test('HTML stays text, no image is fetched, and only web links are links', async () => {
    const image = `${host.url}/fixtures/vision/smolvlm/0.png`;
    const links = `![seen](${image}) [a](javascript:alert(1)) [b](data:text/html,x) [c](/here)\n\n[1]: kept`;
    await chat.exchange(MARKUP, `${MARKUP}\n\n${links}\n\n\`\`\`${MARKUP}\n${MARKUP}`);
    assert.equal(await reply.getByText(MARKUP).count(), 3);
    assert.equal(await reply.getByText('Image: seen').count(), 1);
    assert.equal(await reply.getByText('[1]: kept').count(), 1);
    assert.equal(await page.locator('img').count(), 0);
    const anchors = await reply.locator('a').evaluateAll((all) => all.map(({ href, rel }) => ({ href, rel })));
    assert.deepEqual(anchors, [{ href: image, rel: 'noopener noreferrer' }]);
    assert.ok(!host.log.some(({ path }) => path.endsWith('.png')));
  });

  await t.test('what Markdown would drop is shown as written', async () => {
    const line = String.raw`2*3*4, __init__, \(x\), \\server and [a]()`;
    const table = '|a|b|\n|-|-|\n|x|y|extra|';
    await chat.exchange('Maths', `${line}\n\n${table}\n\n*This* table:\n\n|a|b|\n|-|-|\n|x|y|`);
    assert.deepEqual(await reply.locator('p').allTextContents(), [line, table, 'This table:']);
    assert.deepEqual(await reply.locator('td').allTextContents(), ['x', 'y']);
  });

  await t.test('each block has its own direction', async () => {
    await chat.exchange('שלום עולם!', 'مرحبا بالعالم\n\nHello\n\n- אחת\n\n- שתיים');
    const directionsOf = (locator) => locator.evaluateAll((all) => all.map((one) => getComputedStyle(one).direction));
    assert.deepEqual(await directionsOf(reply.locator('> *')), ['rtl', 'ltr', 'rtl']);
    assert.deepEqual(await directionsOf(page.locator('.user').last()), ['rtl']);
  });

  await t.test(
    'a selection and a scroll position outlast streaming, and the log follows again on request',
    async () => {
      await chat.send('Go on');
      await chat.write(`${LINES} and`);
      await chat.shows('Line 39');
      assert.ok(await run(isAtEnd));
      await reply
        .getByText('Line 39')
        .evaluate(({ firstChild }) => getSelection().setBaseAndExtent(firstChild, 0, firstChild, 7));
      await run(() => document.getElementById('log').scrollTo(0, 100));
      await chat.write(` **more**\n\n${LINES} at last`);
      await chat.shows('at last');
      assert.equal(await run(() => String(getSelection())), 'Line 39');
      assert.equal(await run(() => document.getElementById('log').scrollTop), 100);
      await chat.button('Go to the latest message').click();
      await chat.write('\n\nThe end');
      await chat.shows('The end');
      assert.ok(await run(isAtEnd));
    },
  );
});

pageTest('small windows keep the box, the errors and the end of the log in view', async ({ t, run, page, chat }) => {
  await page.setViewportSize({ width: 320, height: 568 });
  await chat.open();

  await t.test('a keyboard alone loads a model, and sees its error beside the panel', async () => {
    await page.keyboard.press('Tab');
    await page.keyboard.press('Enter');
    assert.ok(await page.getByRole('tab', { name: 'Models' }).evaluate((tab) => tab === document.activeElement));
    await page.getByLabel('Hub name or URL').pressSequentially('acme/tinyy\n');
    await chat.assertInView(page.getByRole('alert'));
    await chat.assertInView(page.getByLabel('Hub name or URL'));
    await page.keyboard.press('Backspace');
    await page.keyboard.press('Enter');
    await chat.loaded('tiny');
    await page.keyboard.type('Hi\n');
    await chat.write(`${LINES}\n\n${'wide'.repeat(99)}\n\n\`\`\`\n${'wide '.repeat(99)}\n\`\`\``);
  });

  const windows = {
    '320 px': { width: 320, height: 568 },
    '320 px with a keyboard': { width: 320, height: 280 },
    sideways: { width: 667, height: 320 },
    'sideways with a keyboard': { width: 667, height: 170 },
  };
  for (const [name, size] of Object.entries(windows)) {
    await t.test(name, async () => {
      await page.setViewportSize(size);
      await chat.box.fill('');
      const empty = await chat.box.boundingBox();
      await chat.box.fill(LINES);
      assert.ok(empty.width > 270 && (await chat.box.boundingBox()).height > empty.height);
      await chat.write(`\n\nNow ${name}.`);
      await chat.shows(`Now ${name}.`);
      await page.waitForFunction(isAtEnd);
      await chat.box.press('Enter');
      for (const part of [chat.notice('Wait for the reply'), chat.box, chat.button('Stop')])
        await chat.assertInView(part);
      await page.waitForFunction(isAtEnd);
      assert.ok(await run(() => ['log', 'app'].every((id) => document.getElementById(id).scrollWidth <= innerWidth)));
      await chat.button('Dismiss').click();
    });
  }

  await t.test('the question before a deletion never opens under the finger', async () => {
    await page.setViewportSize(windows['320 px']);
    await chat.showTab('Models');
    const bin = chat.button('Delete acme/tiny');
    for (const block of ['start', 'center', 'end']) {
      await bin.evaluate((button, block) => button.scrollIntoView({ block }), block);
      const finger = await bin.boundingBox();
      await bin.click();
      const confirm = await chat.button('Delete').boundingBox();
      assert.ok(confirm.y > finger.y + finger.height || confirm.y + confirm.height < finger.y, block);
      await chat.button('Cancel').click();
    }
    await page.click('#toggle');
  });

  await t.test('a keyboard that lies over the page, as Safari’s does', async () => {
    await page.setViewportSize({ width: 375, height: 667 });
    await run(() => {
      Object.defineProperty(visualViewport, 'height', { value: 350 });
      visualViewport.dispatchEvent(new Event('resize'));
    });
    await chat.assertInView(chat.button('Send'));
    await page.waitForFunction(isAtEnd);
  });
});
