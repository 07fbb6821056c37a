// tests/builtin/test_desktop.py runs this, once the template is built.
import assert from 'node:assert/strict'
import { once } from 'node:events'
import { after, test } from 'node:test'
import { Sandbox } from '@e2b/desktop'
import { chromium } from 'playwright-core'
import { stdoutOf, until } from '../support.mjs'

const network = { maskRequestHost: 'localhost:${PORT}' } // Chromium's debugging port refuses other names.
const desktop = await Sandbox.create({ allowInternetAccess: false, network, resolution: [800, 600] })
after(() => desktop.kill())

const url = process.env.E2B_SANDBOX_URL
const routeTo = (port) => ({ 'E2b-Sandbox-Id': desktop.sandboxId, 'E2b-Sandbox-Port': String(port) })
const listens = (port) => stdoutOf(desktop, `ss -Hltn sport ${port}`)

test('a screenshot is a PNG as large as the screen', async () => {
  const png = Buffer.from(await desktop.screenshot())
  assert.deepEqual([png.toString('latin1', 1, 4), png.readUInt32BE(16), png.readUInt32BE(20)], ['PNG', 800, 600])
})

test('the stream serves noVNC, and VNC over its WebSocket', async () => {
  await desktop.stream.start({ requireAuth: true })
  const page = await fetch(`${url}/vnc.html`, { headers: routeTo(6080) })
  assert.match(await page.text(), /noVNC/)

  const socket = new WebSocket(`${url.replace('http', 'ws')}/websockify`, { headers: routeTo(6080) })
  const [greeting] = await once(socket, 'message')
  assert.match(await greeting.data.text(), /^RFB /)
  socket.close()
  await desktop.stream.stop()
})

test('Playwright drives Chromium over CDP', async () => {
  await desktop.files.write('page.html', `<button onclick="this.textContent = 'pressed'">press</button>`)
  await desktop.commands.run('google-chrome --remote-debugging-port=9222', { background: true, timeoutMs: 0 })
  await until(() => listens(9222))

  const { webSocketDebuggerUrl } = await (await fetch(`${url}/json/version`, { headers: routeTo(9222) })).json()
  const endpoint = url.replace('http', 'ws') + new URL(webSocketDebuggerUrl).pathname
  const browser = await chromium.connectOverCDP(endpoint, { headers: routeTo(9222) })
  const page = await browser.contexts()[0].newPage()
  await page.goto('file:///home/user/page.html')
  await page.click('button')
  assert.equal(await page.textContent('button'), 'pressed')
  await browser.close()
})
