//! Accounts' folders, and children that are shell scripts. The command's own tests supervise the real command.

#[cfg(unix)]
mod children;
mod folders;
