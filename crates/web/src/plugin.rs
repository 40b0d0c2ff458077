//! The plugin and its options.

use std::{fmt, sync::Arc};

use keelwork_core::plugin::{Manifest, Plugin, Wiring};
use keelwork_core::{Error, Result, async_trait, manifest, tool::Tool};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Resolver, fetch::Fetcher, guard::AllowedHost, resolver, tool};

/// The options of the plugin `web`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct WebOptions {
    /// Hosts that may be fetched although their addresses are not public, as `name` or `name:port`.
    pub allow_hosts: Vec<String>,
    /// The size limit for a page, before and after decompression, from 1 byte to 64 MiB. The rest is cut, and the
    /// result says so.
    pub max_bytes: usize,
    /// How many bytes of text one result holds, up to 1 MiB (at least 1). The model asks for the rest by offset.
    pub page_bytes: usize,
    /// The most redirects followed in one fetch.
    pub max_redirects: u32,
    /// How long a fetch may take, from the DNS lookup to the last byte. From 1 to 3,600.
    pub timeout_seconds: u32,
}

impl Default for WebOptions {
    fn default() -> Self {
        Self {
            allow_hosts: Vec::new(),
            max_bytes: 4 << 20,
            page_bytes: 32 << 10,
            max_redirects: 5,
            timeout_seconds: 30,
        }
    }
}

/// The plugin `web`, which contributes the tool `web_fetch`.
///
/// # Where it may go
///
/// For the first URL, and again for each redirect:
///
/// 1. The URL must be `http` or `https`, have no user name or password, and fit in 4096 bytes. It is read as a browser
///    reads it, so `0x7f.1` and `2130706433` are both `127.0.0.1`.
/// 2. The name is resolved once. `Web::resolver` replaces the system's resolver.
/// 3. Every address must be public, unless the host is in `allow_hosts`.
/// 4. The connection goes to those addresses and no others.
///
/// | Family | Not public |
/// | --- | --- |
/// | IPv4 | Loopback, `0.0.0.0/8`, private, carrier-grade NAT, link-local, protocol, documentation, benchmarking, 6to4 relay, multicast and reserved blocks; Azure's platform address |
/// | IPv6 | All outside `2000::/3`; Teredo and the other protocol assignments; documentation |
/// | IPv4 inside IPv6 (mapped, NAT64 at `64:ff9b::/96`, 6to4, ISATAP) | As the IPv4 address |
///
/// # What the model reads
///
/// | Content | Result |
/// | --- | --- |
/// | HTML | The title and text, with headings, lists, table rows, code blocks, images' `alt` and absolute links in the manner of Markdown. Scripts, styles, `nav` and most `hidden` elements are left out. No script is run and no CSS is applied. |
/// | Other text, JSON, XML | The text as it is. |
/// | An image, a PDF or audio | The file itself. |
/// | Anything else | An error that names the type. |
/// | A status that is not 2xx | An error with the start of the page. |
///
/// The charset comes from the byte-order mark, else the `Content-Type` header, else an XML declaration or `meta`
/// element in the first 16 KiB. With none, it is guessed from the bytes.
/// Bodies may be compressed with gzip or deflate.
///
/// # Limits
///
/// The rules cannot know of a private service at a public address, or of a NAT64 prefix that is your network's own.
///
/// The tool sends only `GET`, with no cookies or credentials. It uses no proxy, because a proxy would resolve the name
/// again, so it does not work where a proxy is the only way out. It trusts the system's root certificates, or those in
/// `SSL_CERT_FILE` or `SSL_CERT_DIR`.
///
/// Asking for a further part of a page, with `offset`, fetches the page again.
#[derive(Clone)]
#[must_use]
pub struct Web {
    options: WebOptions,
    resolver: Arc<dyn Resolver>,
}

impl Web {
    /// Fetches from public addresses only.
    pub fn new() -> Self {
        Self::with_options(WebOptions::default())
    }

    /// Fetches as `options` say.
    pub fn with_options(options: WebOptions) -> Self {
        Self { options, resolver: Arc::new(resolver::system) }
    }

    /// Changes any of the options.
    pub fn configure(mut self, change: impl FnOnce(&mut WebOptions)) -> Self {
        change(&mut self.options);
        self
    }

    /// Lets `host`, a `name` or `name:port`, be fetched whatever its address.
    pub fn allow_host(mut self, host: impl Into<String>) -> Self {
        self.options.allow_hosts.push(host.into());
        self
    }

    /// Looks names up with `resolver` in place of the system's.
    pub fn resolver(mut self, resolver: impl Resolver) -> Self {
        self.resolver = Arc::new(resolver);
        self
    }

    /// The tool, with no graph: to add rules to it, say.
    ///
    /// # Errors
    ///
    /// `config.invalid` for faulty options.
    pub fn tool(self) -> Result<Tool> {
        match self.check(&self.options).as_slice() {
            [] => Ok(tool::web_fetch(Fetcher::new(self.options, self.resolver))),
            faults => Err(Error::new("config.invalid", faults.join("\n"))),
        }
    }
}

impl Default for Web {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Web {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Web").field("options", &self.options).finish_non_exhaustive()
    }
}

#[async_trait]
impl Plugin for Web {
    type Options = WebOptions;

    fn manifest(&self) -> Manifest {
        manifest!("web").contributes::<Tool>()
    }

    fn defaults(&self) -> WebOptions {
        self.options.clone()
    }

    fn check(&self, options: &WebOptions) -> Vec<String> {
        let hosts = options.allow_hosts.iter().enumerate().filter(|(_, entry)| AllowedHost::parse(entry).is_none());
        let hosts = hosts.map(|(index, _)| {
            format!("`allow_hosts.{index}` is not a host; write `name` or `name:port`, with no scheme, path or `*`")
        });
        let sizes = [
            ("max_bytes", options.max_bytes, 64 << 20),
            ("page_bytes", options.page_bytes, 1 << 20),
            ("timeout_seconds", options.timeout_seconds as usize, 3600),
        ];
        let sizes = sizes.into_iter().filter(|(_, value, most)| !(1..=*most).contains(value));
        hosts.chain(sizes.map(|(name, _, most)| format!("`{name}` must be from 1 to {most}"))).collect()
    }

    async fn activate(&self, options: WebOptions, wiring: &mut Wiring) -> Result<()> {
        wiring.contribute(Arc::new(Self { options, resolver: self.resolver.clone() }.tool()?))
    }
}
