//! What a command can reach beyond the workspace.

use std::net::{TcpListener, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener};

use keelwork_workspace::shell::{Exit, SandboxedBash};
use keelwork_workspace::{Mount, Workspace};

use super::{fails, refuses, works};
use crate::site::{SYSTEM_PATH, Site, WITHHELD, assert_has, run};

const MISSING: &str = "No such file";

fn python(code: &str) -> String {
    format!("python3 - <<'END'\n{code}\nEND")
}

#[tokio::test]
async fn only_the_workspace_is_changed_and_nothing_else_is_left_in_it() {
    let site = Site::new();
    works(&site.workspace(), "echo made >file; echo scratch >~/note; echo scratch >/tmp/note").await;
    assert_eq!((site.names(""), site.text("file")), (vec!["file".into()], "made\n".into()));
    assert!(site.names(&site.home).is_empty());
    assert_eq!(works(&site.workspace(), "cat <(echo seen) >/dev/stderr").await, "seen\n");
    fails(&site.workspace(), "cat /tmp/note", MISSING).await;
    let writable = "for p in / /usr /usr/bin /etc /dev /proc/sys/kernel/hostname; do test -w $p && echo $p; done; true";
    assert_eq!(works(&site.workspace(), writable).await, "");
}

#[tokio::test]
async fn the_home_and_other_folders_do_not_exist() {
    let site = Site::new();
    site.put(site.home.join(".ssh/key"), "private");
    site.put(site.outside.join("file"), "private");
    site.link("out", &site.outside);
    for script in ["cat ~/.ssh/key", "cat ../outside/file", "cat out/file", "echo x >out/new"] {
        fails(&site.workspace(), script, MISSING).await;
    }
    assert_eq!(site.names(&site.outside), ["file"]);
}

#[tokio::test]
async fn a_command_has_no_privilege_and_no_descriptor_of_the_hosts() {
    let site = Site::with(&[(".git/config", "")]);
    // A descriptor that the host forgot to mark close-on-exec.
    let _leaked = rustix::io::dup(std::fs::File::open(&site.outside).unwrap()).unwrap();
    let status = works(&site.workspace(), "grep -E '^(CapEff|CapBnd|NoNewPrivs)' /proc/self/status").await;
    assert_eq!(status, "CapEff:\t0000000000000000\nCapBnd:\t0000000000000000\nNoNewPrivs:\t1\n");
    assert_eq!(works(&site.workspace(), "ls /proc/$$/fd; true").await, "0\n1\n2\n");
    let held = works(&site.workspace(), "readlink -v /proc/1/fd/*; true").await;
    assert_has(&held, "pipe:");
    assert!(held.lines().all(|target| !target.starts_with('/')), "{held}");
    fails(&site.workspace(), "unshare --user true", "unshare failed").await;
}

#[tokio::test]
async fn a_command_cannot_open_the_hosts_terminal() {
    let site = Site::new();
    if std::env::var_os("ON_OWN_TERMINAL").is_some() {
        std::fs::File::open("/dev/tty").unwrap();
        return fails(&site.workspace(), ": </dev/tty", "No such device").await;
    }
    // The test runs itself again, as a host that has a terminal.
    let name = "sandboxed::isolation::a_command_cannot_open_the_hosts_terminal";
    let spawn = "python3 -c 'import pty, sys; pty.spawn(sys.argv[1:])'";
    let program = std::env::current_exe().unwrap();
    assert_has(&site.host(&format!("ON_OWN_TERMINAL=1 {spawn} '{}' --exact {name}", program.display())), " 1 passed");
}

#[tokio::test]
async fn no_process_in_sight_has_the_hosts_variables() {
    let site = Site::new();
    let workspace = site.workspace_with(&[("BUILD_MODE", "fast"), ("LANG", "C")]).pass_env("BUILD_*");
    let seen = works(&workspace, "cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline | tr '\\0' '\\n'").await;
    assert!(seen.contains("BUILD_MODE=fast") && seen.contains("LANG=C"), "{seen}");
    assert!(!seen.contains(WITHHELD) && !seen.contains("CARGO_MANIFEST_DIR"), "{seen}");
    assert_eq!(works(&workspace, "echo /proc/[0-9]*").await, "/proc/1 /proc/2\n");
}

#[tokio::test]
async fn the_network_is_off_unless_asked_for() {
    let site = Site::new();
    let (tcp, udp) = (TcpListener::bind("127.0.0.1:0").unwrap(), UdpSocket::bind("127.0.0.1:0").unwrap());
    let connect = format!(": >/dev/tcp/127.0.0.1/{}", tcp.local_addr().unwrap().port());
    let send = |word| format!("printf {word} >/dev/udp/127.0.0.1/{}", udp.local_addr().unwrap().port());
    fails(&site.workspace(), &connect, "Connection refused").await;
    works(&site.workspace(), &send("closed")).await;
    works(&site.workspace().network(true), &format!("{connect} && {}", send("open"))).await;
    let mut first = [0; 16];
    let length = udp.recv(&mut first).unwrap();
    assert_eq!(&first[..length], b"open");
}

#[tokio::test]
async fn the_hosts_sockets_cannot_be_reached_even_with_the_network_on() {
    let site = Site::new();
    site.host("git init -q; mkdir ~/.rustup");
    let places =
        [site.root.join("stream"), site.root.join(".git/s"), site.outside.join("s"), site.home.join(".rustup/s")];
    let _streams = places.each_ref().map(|place| UnixListener::bind(place).unwrap());
    let _datagram = UnixDatagram::bind(site.root.join("datagram")).unwrap();
    let name = site.root.to_str().unwrap();
    let _abstract = UnixListener::bind_addr(&SocketAddr::from_abstract_name(name).unwrap()).unwrap();
    let others = [
        "socketpair(AF_UNIX, SOCK_DGRAM)[0].sendto(b'x', 'datagram')".into(),
        format!("socket(AF_UNIX).connect('\\0{name}')"),
    ];
    for attempt in places.iter().map(|place| format!("socket(AF_UNIX).connect({place:?})")).chain(others) {
        let script = python(&format!("from socket import *\n{attempt}"));
        site.host(&script);
        for network in [false, true] {
            fails(&site.workspace().network(network).mount(Mount::read_only(&site.outside)), &script, "Error: [Errno")
                .await;
        }
    }
}

#[tokio::test]
async fn a_command_has_sockets_of_its_own_and_can_replace_one_that_an_earlier_command_left() {
    let site = Site::new();
    let code = "import multiprocessing, pathlib\nfrom socket import *\n\
        for name in ['left', '/tmp/own', '\\0own']:\n    \
            if name == 'left': pathlib.Path(name).unlink(missing_ok=True)\n    \
            server = socket(AF_UNIX); server.bind(name); server.listen(); socket(AF_UNIX).connect(name)\n\
        print(multiprocessing.get_context('fork').Manager().list([42])[0])";
    for _ in 0..2 {
        assert_eq!(works(&site.workspace(), &python(code)).await, "42\n");
    }
}

#[tokio::test]
async fn the_filter_refuses_its_calls() {
    // With these arguments the calls do nothing, and the kernel's own answer is not `EPERM`.
    let calls = [
        [libc::SYS_io_uring_setup, 0, 0],
        [libc::SYS_ptrace, libc::PTRACE_PEEKDATA as _, 0],
        [libc::SYS_process_vm_readv, 0, 0],
        [libc::SYS_process_vm_writev, 0, 0],
        [libc::SYS_pidfd_getfd, -1, 0],
        [libc::SYS_io_uring_enter, -1, 0],
        [libc::SYS_io_uring_register, -1, 0],
        [libc::SYS_bpf, -1, 0],
        [libc::SYS_perf_event_open, 0, 0],
        [libc::SYS_userfaultfd, -1, 0],
        [libc::SYS_add_key, 0, 0],
        [libc::SYS_request_key, 0, 0],
        [libc::SYS_keyctl, -1, 0],
        [libc::SYS_socket, libc::AF_VSOCK.into(), libc::SOCK_STREAM.into()],
        [libc::SYS_getpid | 0x4000_0000, 0, 0],
    ];
    let code = format!(
        "import ctypes\nc = ctypes.CDLL(None, use_errno=True)\nfor call in {calls:?}:\n    \
         print(c.syscall(*map(ctypes.c_long, call + [0] * 4)), ctypes.get_errno())"
    );
    assert_eq!(works(&Site::new().workspace(), &python(&code)).await, "-1 1\n".repeat(calls.len()));
}

#[tokio::test]
async fn event_loops_pools_and_a_private_loopback_work() {
    let code = "import asyncio, multiprocessing\n\
        async def main() -> None:\n    \
            server = await asyncio.start_server(lambda _, out: out.write(b'hi\\n'), '127.0.0.1', 0)\n    \
            reader, _ = await asyncio.open_connection('localhost', server.sockets[0].getsockname()[1])\n    \
            print(await reader.readline(), await asyncio.to_thread(abs, -1))\n\
        asyncio.run(main())\n\
        with multiprocessing.get_context('fork').Pool(2) as pool: print(pool.map(abs, [-2]))";
    assert_eq!(works(&Site::new().workspace(), &python(code)).await, "b'hi\\n' 1\n[2]\n");
}

#[tokio::test]
async fn toolchains_in_the_home_work_and_their_credentials_stay_hidden() {
    let site = Site::new();
    site.put(site.home.join(".cargo/bin/tool"), "#!/bin/sh\ncat ~/.rustup/version\n");
    site.put(site.home.join(".rustup/version"), "1.0\n");
    site.put(site.home.join(".cargo/credentials.toml"), "private");
    site.put(site.home.join(".local/share/keyrings/login"), "private");
    site.host("chmod +x ~/.cargo/bin/tool; mkdir ~/.local/bin");
    let path = format!("{0}/.cargo/bin:{0}/.local/bin:{0}:{SYSTEM_PATH}", site.home.display());
    let workspace = site.workspace_with(&[("PATH", &path)]);
    assert_eq!(works(&workspace, "tool").await, "1.0\n");
    fails(&workspace, "cat ~/.cargo/credentials.toml", MISSING).await;
    fails(&workspace, "cat ~/.local/share/keyrings/login", MISSING).await;
    fails(&workspace, "echo >~/.cargo/bin/tool", "Read-only").await;
}

#[tokio::test]
async fn cargos_tokens_are_blank_in_a_folder_that_is_shown_unless_the_file_is_mounted() {
    let site = Site::new();
    let cargo = site.outside.join("cargo");
    for name in ["credentials", "credentials.toml", "config", "config.toml", "env"] {
        site.put(cargo.join(name), name);
    }
    let workspace = site.workspace_with(&[("CARGO_HOME", cargo.to_str().unwrap())]);
    let workspace = workspace.mount(Mount::read_only(&site.outside));
    assert_eq!(works(&workspace, "cat $CARGO_HOME/*").await, "env");
    let workspace = workspace.mount(Mount::read_only(cargo.join("config.toml")));
    assert_eq!(works(&workspace, "cat $CARGO_HOME/*").await, "config.tomlenv");
}

#[tokio::test]
async fn programs_of_pipx_and_uv_run_and_version_managers_find_their_files() {
    let site = Site::new();
    site.put(site.home.join(".tool-versions"), "nodejs 22\n");
    for (name, folder) in [("a", "share/pipx/venvs"), ("b", "pipx/venvs"), ("c", "share/uv/tools")] {
        let program = site.home.join(format!(".local/{folder}/{name}/bin/{name}"));
        site.put(&program, format!("#!/bin/sh\nprintf {name}\n"));
        site.link(site.home.join(".local/bin").join(name), program);
    }
    site.host("chmod +x ~/.local/bin/*");
    let path = format!("{}/.local/bin:{SYSTEM_PATH}", site.home.display());
    let workspace = site.workspace_with(&[("PATH", &path)]);
    assert_eq!(works(&workspace, "a; b; c; cat ~/.tool-versions").await, "abcnodejs 22\n");

    site.put(site.outside.join("shims/tool"), "found");
    for variable in ["VOLTA_HOME", "RBENV_ROOT", "ASDF_DATA_DIR", "MISE_DATA_DIR"] {
        let workspace = site.workspace_with(&[(variable, site.outside.to_str().unwrap())]);
        assert_eq!(works(&workspace, &format!("cat ${variable}/shims/tool")).await, "found");
    }
}

#[tokio::test]
async fn a_path_entry_in_the_workspace_brings_no_mount_and_no_bwrap() {
    let site = Site::with(&[("bin/bwrap", "#!/bin/sh\n: >\"$0.ran\"\n")]);
    site.host("chmod +x bin/bwrap");
    site.put(site.outside.join("file"), "private");
    site.link("venv/bin", &site.outside);
    let path = format!("{0}/bin:{0}/venv/bin:{SYSTEM_PATH}", site.root.display());
    fails(&site.workspace_with(&[("PATH", &path)]), "cat venv/bin/file", MISSING).await;
    assert!(!site.has("bin/bwrap.ran"));

    // A home's `bin` is often a link into a checkout, where a command can put links of its own.
    site.link(site.home.join("bin"), site.root.join("venv/bin"));
    site.link("loop/bin", "missing/../bin");
    let path = format!("{}/bin:{}/loop/bin:{SYSTEM_PATH}", site.home.display(), site.root.display());
    fails(&site.workspace_with(&[("PATH", &path)]), "cat ~/bin/file", MISSING).await;
    refuses(&site.workspace().mount(Mount::read_only("~/bin")), "could redirect it").await;
}

#[tokio::test]
async fn mounts_are_read_only_unless_writable_and_never_show_the_keelwork_home() {
    let site = Site::new();
    site.put(site.outside.join("data"), "shared");
    site.put(site.outside.join("state/key"), "private");
    site.put(site.home.join("cache/old"), "");
    let workspace = site.workspace().home(site.outside.join("state"));
    let workspace = workspace.mount(Mount::read_only(&site.outside)).mount(Mount::writable("~/cache"));
    assert_eq!(works(&workspace, "cat ../outside/data; : >~/cache/new").await, "shared");
    assert_eq!(site.names(site.home.join("cache")), ["new", "old"]);
    fails(&workspace, "echo >../outside/data", "Read-only").await;
    fails(&workspace, "cat ../outside/state/key", MISSING).await;
}

#[tokio::test]
async fn a_policy_that_cannot_be_enforced_is_refused_with_a_remedy() {
    let site = Site::new();
    site.link("out", &site.outside);
    refuses(&site.workspace().mount(Mount::read_only(site.root.join("out"))), "could redirect it").await;
    refuses(&site.workspace().mount(Mount::read_only(site.outside.join("none"))), "cannot be used").await;
    refuses(&site.workspace().mount(Mount::writable(site.root.parent().unwrap())), "holds the workspace").await;
    refuses(&site.workspace_with(&[("HOME", site.root.to_str().unwrap())]), "is the home folder").await;

    let elsewhere = site.workspace_with(&[("PATH", site.outside.to_str().unwrap())]);
    refuses(&elsewhere, "Install the package bubblewrap").await;
    site.put(site.outside.join("bwrap"), "#!/bin/sh\necho 'setting up uid map: Permission denied' >&2; exit 1\n");
    site.host("chmod +x ../outside/bwrap");
    refuses(&elsewhere, "setting up uid map").await;
    assert_eq!(site.names(""), ["out"]);
}

#[tokio::test]
async fn a_workspace_named_through_a_link_has_both_names() {
    let site = Site::with(&[("file", "here")]);
    let alias = site.outside.join("alias");
    site.link(&alias, &site.root);
    let workspace = Workspace::at(&alias).environment([("HOME", &site.home)]);
    assert_eq!(works(&workspace, &format!("cat file {}/file", alias.display())).await, "herehere");
}

#[tokio::test]
async fn memory_is_limited_for_one_process_for_all_and_for_scratch_files() {
    let site = Site::new();
    let workspace = site.workspace().max_memory_mib(64);
    fails(&workspace, &python("bytearray(100 << 20)"), "MemoryError").await;
    fails(&workspace, "head -c 80M /dev/zero >/tmp/big", "No space left").await;
    let each = "python3 -c 'import time; held = b\"x\" * (30 << 20); time.sleep(20)'";
    let (exit, _) = run(&SandboxedBash::new(&workspace), &format!("{each} & {each} & {each} & wait")).await.unwrap();
    assert_eq!(exit, Exit::OutOfMemory);
}

#[tokio::test]
async fn processes_are_limited() {
    let site = Site::new();
    let code = "import os, time\nfor _ in range(40):\n    if os.fork() == 0: break\ntime.sleep(20)";
    let (exit, printed) = run(&SandboxedBash::new(&site.workspace().max_processes(16)), &python(code)).await.unwrap();
    // The kernel refuses an ordinary user's fork. It exempts root, whose command is killed instead.
    if rustix::process::geteuid().is_root() {
        assert_eq!(exit, Exit::TooManyProcesses);
    } else {
        assert!(printed.contains("BlockingIOError"), "{exit:?}: {printed}");
    }
}
