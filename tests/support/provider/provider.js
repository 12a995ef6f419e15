// A real OpenID Connect provider on loopback. Any name signs in, and its roles are the words after the first.
// node provider.js PORT RETURN_TO KEYS_AS_JSON
import { createServer } from "node:http";
import Provider from "oidc-provider";

const [port, returnTo, keys] = process.argv.slice(2);
const client = (client_id, more) => ({
  client_id,
  redirect_uris: [returnTo],
  grant_types: ["authorization_code", "refresh_token"],
  token_endpoint_auth_method: "none",
  ...more,
});
const provider = new Provider(`http://127.0.0.1:${port}`, {
  clients: [
    client("coverset"),
    client("confidential", { client_secret: "a secret", token_endpoint_auth_method: "client_secret_basic" }),
  ],
  jwks: { keys: JSON.parse(keys) },
  cookies: { keys: ["for tests"] },
  claims: { openid: ["sub"], profile: ["preferred_username", "roles"] },
  conformIdTokenClaims: false,
  features: { devInteractions: { enabled: false } },
  issueRefreshToken: () => true,
  ttl: { IdToken: (context) => (context.oidc.account.accountId.startsWith("brief") ? 3 : 600) },
  findAccount(context, id) {
    const [name, ...roles] = id.split(" ");
    return { accountId: id, claims: () => ({ sub: id, preferred_username: name, roles }) };
  },
});

const handle = provider.callback();
createServer(async (request, response) => {
  if (!request.url.startsWith("/interaction/")) return handle(request, response);
  const accountId = new URL(request.url, provider.issuer).searchParams.get("account");
  if (!accountId) {
    response.setHeader("Content-Type", "text/html");
    return response.end('<link rel="icon" href="data:,"><form><label>Account <input name="account"></label></form>');
  }
  const { params } = await provider.interactionDetails(request, response);
  const grant = new provider.Grant({ accountId, clientId: params.client_id });
  grant.addOIDCScope(params.scope);
  await provider.interactionFinished(request, response, { login: { accountId }, consent: { grantId: await grant.save() } });
}).listen(port, "127.0.0.1");
