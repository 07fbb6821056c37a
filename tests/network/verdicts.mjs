// Prints which URLs a sandbox of the JavaScript SDK reaches under each policy. test_js.py judges that.
import { ALL_TRAFFIC, Sandbox } from 'e2b'

const urls = ['http://example.com', 'https://api.example.com', 'https://example.org', 'http://198.51.100.60']
const cases = {
  default: {},
  'no internet': { allowInternetAccess: false },
  profile: { metadata: { 'alcove.egress': 'offline' } },
  'deny address': { network: { denyOut: ['198.51.100.10'] } },
  'allow address': { network: { allowOut: ['198.51.100.48/28'], denyOut: [ALL_TRAFFIC] } },
  'allow names': { network: { allowOut: ['*.example.com', 'example.org:443'], denyOut: [ALL_TRAFFIC] } },
  rule: {
    network: {
      allowOut: ({ rules }) => [...rules.keys()],
      denyOut: ({ allTraffic }) => [allTraffic],
      rules: { 'api.example.com': [{ transform: { headers: { 'X-Key': 'value' } } }] },
    },
  },
  proxy: { network: { egressProxy: { address: 'proxy.test:1080' } } },
}

async function reached(sandbox) {
  const { stdout } = await sandbox.commands.run(urls.map((url) => `curl -skf ${url} && echo;`).join('') + 'true')
  return stdout.split('\n').filter(Boolean).map(JSON.parse)
}

const results = {}
for (const [name, options] of Object.entries(cases)) {
  const sandbox = await Sandbox.create(options)
  results[name] = await reached(sandbox)
  if (name === 'default') {
    await sandbox.updateNetwork({ allowOut: ['example.com'], denyOut: [ALL_TRAFFIC] })
    results.updated = await reached(sandbox)
  }
  await sandbox.kill()
}
console.log(JSON.stringify(results))
