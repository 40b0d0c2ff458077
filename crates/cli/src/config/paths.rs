//! Making the paths in a file mean the same from whichever folder the command is run.

use std::path::Path;

use serde_json::{Map, Value};

use crate::home;

/// Anchors the paths in `tables` at their file's `folder`.
pub(super) fn anchor_all(tables: &mut Map<String, Value>, folder: &Path, home: Option<&Path>) {
    anchor(tables.get_mut("sqlite").and_then(|sqlite| sqlite.get_mut("path")), folder);
    if let Some(Value::Object(mcp)) = tables.get_mut("mcp") {
        anchor_servers(mcp, folder, home);
    }
    let Some(workspace) = tables.get_mut("workspace") else { return };
    anchor(workspace.get_mut("root"), folder);
    anchor(workspace.get_mut("home"), folder);
    let mounts = workspace.pointer_mut("/sandbox/mounts").and_then(Value::as_array_mut);
    mounts.into_iter().flatten().for_each(|mount| anchor(mount.get_mut("path"), folder));
}

/// Gives each server of this file its folder, so that a later file does not move it.
///
/// Started in a workspace, `npx` or `python -m` would run that folder's code. Started in the home, a server that works
/// in its current folder would have the database, the keys and the instructions.
fn anchor_servers(mcp: &mut Map<String, Value>, folder: &Path, home: Option<&Path>) {
    anchor(mcp.get_mut("cwd"), folder);
    let beside_home = home.filter(|home| home::holds(home, folder)).map(home::servers_folder);
    let is_moved = beside_home.is_some() && !mcp.contains_key("cwd");
    let default = beside_home.as_deref().unwrap_or(folder).to_string_lossy();
    let start = mcp.get("cwd").cloned().unwrap_or_else(|| default.into());

    if let Some(files) = mcp.get_mut("files").and_then(Value::as_array_mut) {
        files.iter_mut().for_each(|file| anchor(Some(file), folder));
        mcp.insert("cwd".into(), start.clone());
    }
    let servers = mcp.get_mut("servers").and_then(Value::as_object_mut).into_iter().flat_map(Map::values_mut);
    for server in servers.filter_map(Value::as_object_mut) {
        anchor(server.get_mut("cwd"), folder);
        if server.contains_key("cwd") {
            continue;
        }
        let Some(command) = server.get_mut("command") else { continue };
        anchor(command.get_mut(0).filter(|word| is_moved && word.as_str().is_some_and(|it| it.contains('/'))), folder);
        server.insert("cwd".into(), start.clone());
    }
}

fn anchor(value: Option<&mut Value>, folder: &Path) {
    let Some(Value::String(path)) = value.filter(|path| **path != "" && **path != ":memory:") else { return };
    if path.starts_with("${") {
        return;
    }
    let written = Path::new(path);
    let full = if written.starts_with("~") { home::absolute(written).ok() } else { None };
    *path = full.unwrap_or_else(|| folder.join(written)).to_string_lossy().into_owned();
}
