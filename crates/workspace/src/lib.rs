//! File and shell tools for Keelwork agents, confined to a workspace.
