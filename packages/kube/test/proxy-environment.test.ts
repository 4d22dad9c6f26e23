import { expect, test } from 'vitest';
import { proxyFromEnvironment } from '../src/client/proxy-environment.ts';

const proxyFor = (server, env) => proxyFromEnvironment(new URL(server), env)?.href;

test.each([
  ['https://api.test', { HTTPS_PROXY: 'http://a:1', https_proxy: 'http://b:1' }, 'http://a:1/'],
  ['https://api.test', { HTTPS_PROXY: '', https_proxy: 'socks5://b:1' }, 'socks5://b:1'],
  ['https://api.test', { HTTPS_PROXY: 'a:1' }, 'http://a:1/'],
  ['https://api.test', { HTTP_PROXY: 'http://a:1', ALL_PROXY: 'http://a:1' }, undefined],
  ['http://api.test', { HTTP_PROXY: 'http://a:1', HTTPS_PROXY: 'http://b:1' }, 'http://a:1/'],
  ['https://api.test', { HTTPS_PROXY: 'a:1', no_proxy: 'api.test' }, undefined],
  ['https://localhost:6443', { HTTPS_PROXY: 'a:1' }, undefined],
  ['https://127.1.2.3', { HTTPS_PROXY: 'a:1' }, undefined],
  ['https://[::1]', { HTTPS_PROXY: 'a:1' }, undefined],
])('%s with %j goes through %s', (server, env, proxy) => {
  expect(proxyFor(server, env)).toBe(proxy);
});

test.each([
  ['*', 'api.corp.test', true],
  ['corp.test', 'corp.test', true],
  ['corp.test', 'api.corp.test', true],
  ['corp.test', 'notcorp.test', false],
  ['.corp.test', 'corp.test', false],
  ['.corp.test', 'api.corp.test', true],
  ['*.corp.test', 'api.corp.test', true],
  [' other.test , CORP.test,', 'api.corp.test', true],
  [',', 'api.corp.test', false],
  ['corp.test:6443', 'api.corp.test:6443', true],
  ['corp.test:6443', 'api.corp.test', false],
  ['corp.test:443', 'api.corp.test', true],
  ['192.0.2.7', '192.0.2.7:6443', true],
  ['192.0.2.7:443', '192.0.2.7:6443', false],
  ['2.7', '192.0.2.7', false],
  ['192.0.2.0/24', '192.0.2.7', true],
  ['192.0.2.0/30', '192.0.2.7', false],
  ['192.0.2.0/99', '192.0.2.7', false],
  ['192.0.2.0/24', 'api.corp.test', false],
  ['2001:db8::/32', '[2001:db8::7]', true],
  ['2001:db8:0::7', '[2001:db8::7]', true],
  ['[2001:db8::7]:6443', '[2001:db8::7]:6443', true],
])('NO_PROXY=%j and the server %s: direct is %s', (NO_PROXY, host, isDirect) => {
  expect(proxyFor(`https://${host}`, { HTTPS_PROXY: 'a:1', NO_PROXY })).toBe(isDirect ? undefined : 'http://a:1/');
});

test('a variable that is no URL is named, and its password is not', () => {
  expect(() => proxyFor('https://api.test', { HTTPS_PROXY: 'http://me:secret@' })).toThrow(
    /^HTTPS_PROXY is not an http, https or socks5 URL$/,
  );
});
