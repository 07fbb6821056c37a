import assert from 'node:assert/strict'
import { test } from 'node:test'
import { sandboxFor } from './support.mjs'

async function answerTo(url, options) {
  const reply = await fetch(url, options)
  return [reply.status, await reply.text()]
}

function form(text) {
  const body = new FormData()
  body.append('file', new Blob([text]), 'ignored')
  return { method: 'POST', body }
}

const refusal = (message) => [401, JSON.stringify({ code: 401, message })]

test('signed URLs: a download finds its own sandbox with no header', async (t) => {
  const sandboxes = await Promise.all([sandboxFor(t), sandboxFor(t)])
  for (const sandbox of sandboxes) await sandbox.files.write('a b+é.txt', sandbox.sandboxId)
  for (const sandbox of sandboxes) {
    assert.deepEqual(await answerTo(await sandbox.downloadUrl('a b+é.txt')), [200, sandbox.sandboxId])
  }
})

test('signed URLs: a download can be a range', async (t) => {
  const sandbox = await sandboxFor(t)
  await sandbox.files.write('digits', '0123456789')
  assert.deepEqual(await answerTo(await sandbox.downloadUrl('digits'), { headers: { Range: 'bytes=2-4' } }), [206, '234'])
})

test('signed URLs: an upload lands where and as whom it was signed', async (t) => {
  const sandbox = await sandboxFor(t)
  const reply = await fetch(await sandbox.uploadUrl('up', { user: 'root', useSignatureExpiration: 600 }), form('sent'))
  assert.deepEqual(await reply.json(), [{ name: 'up', path: '/root/up', type: 'file' }])
  assert.equal(await sandbox.files.read('/root/up'), 'sent')
})

test('signed URLs: an expired one is refused', async (t) => {
  const sandbox = await sandboxFor(t)
  const options = { useSignatureExpiration: -10 }
  const expired = refusal('signature is already expired')
  assert.deepEqual(await answerTo(await sandbox.downloadUrl('x', options)), expired)
  assert.deepEqual(await answerTo(await sandbox.uploadUrl('x', options), form('late')), expired)
  assert.equal(await sandbox.files.exists('x'), false)
})

test('signed URLs: one serves no other path, user, time or operation', async (t) => {
  const sandbox = await sandboxFor(t)
  await sandbox.files.write('x', 'kept')
  const url = await sandbox.downloadUrl('x', { useSignatureExpiration: 600 })
  for (const [name, value] of Object.entries({ path: 'y', username: 'root', signature_expiration: '4000000000' })) {
    const changed = new URL(url)
    changed.searchParams.set(name, value)
    assert.deepEqual(await answerTo(changed), refusal('invalid signature'), name)
  }
  assert.deepEqual(await answerTo(url, form('changed')), refusal('invalid signature'))
  assert.deepEqual(await answerTo(url), [200, 'kept'])
})
