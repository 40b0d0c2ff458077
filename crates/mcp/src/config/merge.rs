//! One list of servers from the JSON files and the options.

use std::collections::BTreeMap;

use keelwork_core::{Error, Result};

use super::{McpOptions, ServerOptions, Variables, entry, file::ServerFile, selection::narrowed};

/// Each server, or what is wrong with its entry.
pub(crate) type Entries = BTreeMap<String, Result<ServerOptions, String>>;

/// The servers of the files, with those of `options` over all. It blocks.
pub(crate) fn with_files(options: &McpOptions, host: &Variables) -> Result<Entries> {
    let mut files = Vec::new();
    for path in &options.files {
        files.push(ServerFile::read(path, host).map_err(|cause| {
            Error::new("config.invalid", format!("the MCP servers in `{}` cannot be read: {cause}", path.display()))
        })?);
    }
    let mut entries = servers_of(&files, host);
    for (name, own) in &options.servers {
        let entry = match entries.remove(name).filter(|_| !own.has_target() && own.enabled) {
            Some(filed) => filed.map(|filed| laid_over(own.clone(), filed)),
            None => Ok(own.clone()),
        };
        entries.insert(name.clone(), entry);
    }
    for server in entries.values_mut().flatten().filter(|server| !server.command.is_empty() && server.cwd.is_none()) {
        server.cwd.clone_from(&options.cwd);
    }
    Ok(entries)
}

/// The last file that has a server defines it. What any of the files turns off stays off.
pub(super) fn servers_of(files: &[ServerFile], host: &Variables) -> Entries {
    let mut defining: BTreeMap<&String, &ServerFile> = BTreeMap::new();
    for file in files {
        defining.extend(file.entries.keys().map(|name| (name, file)));
    }
    defining.into_iter().map(|(name, file)| (name.clone(), filed_server(name, file, files, host))).collect()
}

fn filed_server(
    name: &str,
    defining: &ServerFile,
    files: &[ServerFile],
    host: &Variables,
) -> Result<ServerOptions, String> {
    let namesakes: Vec<_> = files.iter().filter_map(|file| file.entries.get(name)?.as_object()).collect();
    let mut is_off = files.iter().any(|file| file.rules.turns_off(name));
    for namesake in &namesakes {
        is_off = is_off || entry::is_off(namesake)?;
    }
    let definition = defining.entries[name].as_object().ok_or("its entry is not an object");
    if is_off {
        // Its faults do not matter, but its secrets are still to be redacted.
        let written = definition.ok().and_then(|definition| entry::as_written(definition).ok());
        return Ok(ServerOptions { enabled: false, ..written.unwrap_or_default() });
    }
    let mut server = entry::server(definition?, defining, host)?;
    for namesake in namesakes {
        entry::limit_tools(namesake, &mut server)?;
    }
    for file in files {
        file.rules.apply(name, &mut server)?;
    }
    Ok(server)
}

fn laid_over(own: ServerOptions, filed: ServerOptions) -> ServerOptions {
    let has_own_timeout = own.timeout_seconds != ServerOptions::default().timeout_seconds;
    ServerOptions {
        timeout_seconds: if has_own_timeout { own.timeout_seconds } else { filed.timeout_seconds },
        command: filed.command,
        url: filed.url,
        cwd: own.cwd.or(filed.cwd),
        env: filed.env.into_iter().chain(own.env).collect(),
        headers: filed.headers.into_iter().chain(own.headers).collect(),
        enabled: filed.enabled,
        enabled_tools: narrowed(filed.enabled_tools, own.enabled_tools),
        disabled_tools: [filed.disabled_tools, own.disabled_tools].concat(),
        ..own
    }
}
