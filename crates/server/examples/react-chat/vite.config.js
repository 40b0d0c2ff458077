// The development server passes the chat's routes to `keelwork serve`, and adds the token, so that the page holds none.
// In production, your own server authenticates its users and mounts the routes.

const keelwork = {
  target: process.env.KEELWORK_URL ?? 'http://127.0.0.1:8787',
  headers: { authorization: `Bearer ${process.env.KEELWORK_TOKEN}` },
};

export default { server: { proxy: { '/chat': keelwork, '/sessions': keelwork } } };
