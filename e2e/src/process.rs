//! The programs under test, and the processes that run them.

use std::fs::File;
use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicU16, Ordering};

/// A program of the control plane, such as `etcd`.
pub(crate) fn tool(name: &str) -> Command {
    let path = std::env::var_os("KUBEBUILDER_ASSETS").map(|folder| Path::new(&folder).join(name));
    match path.filter(|path| path.is_file()) {
        Some(path) => Command::new(path),
        None => {
            panic!("no {name}: run `just e2e`, which installs it, or set KUBEBUILDER_ASSETS to a folder that has it")
        }
    }
}

/// The `muster` binary that was built with the same profile as the caller.
pub fn muster(args: &[&str]) -> Command {
    let path = std::env::current_exe().unwrap().ancestors().nth(2).unwrap().join("muster");
    assert!(path.is_file(), "no {}: run `just e2e`, which builds it", path.display());
    let mut command = Command::new(path);
    command.args(args);
    command
}

/// Runs kubectl, and returns what it printed or, if it failed, its complaint.
pub fn kubectl(kubeconfig: &Path, args: &str, stdin: &str) -> Result<String, String> {
    let mut command = tool("kubectl");
    command.arg("--kubeconfig").arg(kubeconfig).arg("--cache-dir").arg(kubeconfig.with_file_name("kubectl-cache"));
    output(command.args(args.split_whitespace()), stdin)
}

/// Runs a command, and returns all that it printed, as an error if it failed.
pub fn output(command: &mut Command, stdin: &str) -> Result<String, String> {
    let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let mut child = child
        .unwrap_or_else(|error| panic!("cannot run {:?}, which `just e2e` installs: {error}", command.get_program()));
    child.stdin.take().unwrap().write_all(stdin.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    if output.status.success() { Ok(text) } else { Err(text) }
}

/// The whole reply to a plain GET on loopback.
pub fn probe(port: u16, path: &str) -> String {
    probe_at(&format!("127.0.0.1:{port}"), path)
}

/// The same for any address. It is empty if there is no reply.
pub fn probe_at(address: &str, path: &str) -> String {
    let get = |mut stream: TcpStream| {
        stream.set_read_timeout(Some(std::time::Duration::from_secs(5)))?;
        write!(stream, "GET {path} HTTP/1.0\r\n\r\n")?;
        std::io::read_to_string(stream)
    };
    TcpStream::connect(address).and_then(get).unwrap_or_default()
}

/// A port from below the range that the kernel hands out, so that nothing takes it before its server starts.
pub fn free_port() -> u16 {
    static NEXT: AtomicU16 = AtomicU16::new(0);
    let base = 11_000 + (std::process::id() % 20) as u16 * 1000;
    let mut ports = std::iter::repeat_with(|| base + NEXT.fetch_add(1, Ordering::Relaxed));
    ports.find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap()
}

/// A child process, killed when dropped. If a test is failing by then, the end of its log is printed.
pub struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    /// The seconds of CPU that it has used, over all its threads.
    pub fn cpu(&self) -> f64 {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", self.id())).unwrap();
        let ticks = stat.rsplit(')').next().unwrap().split_whitespace().skip(11).take(2);
        ticks.map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>() / 100.0
    }

    /// A line of its `/proc` status in MiB, such as `VmRSS`.
    pub fn memory(&self, field: &str) -> f64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.id())).unwrap();
        let line = status.lines().find(|line| line.starts_with(field)).unwrap();
        line.split_whitespace().nth(1).unwrap().parse::<f64>().unwrap() / 1024.0
    }

    /// Starts `command` in `folder`, and appends what it prints to `name.log` there.
    pub fn start(folder: &Path, name: &str, command: &mut Command) -> Self {
        let log = folder.join(format!("{name}.log"));
        let file = File::options().create(true).append(true).open(&log).unwrap();
        let child =
            command.current_dir(folder).stdin(Stdio::null()).stdout(file.try_clone().unwrap()).stderr(file).spawn();
        Self { child: child.unwrap(), log }
    }

    /// What it has printed.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.log).unwrap_or_default()).into()
    }

    /// Its process id.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Waits for it to end by itself.
    pub fn wait(&mut self) -> ExitStatus {
        crate::wait_for("a process ends", || self.child.try_wait().unwrap())
    }

    /// Whether it has ended.
    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// Sends a signal, such as `STOP`.
    pub fn signal(&self, name: &str) {
        assert!(Command::new("sh").args(["-c", &format!("kill -{name} {}", self.id())]).status().unwrap().success());
    }

    /// Sends SIGTERM and waits.
    pub fn terminate(&mut self) -> ExitStatus {
        self.signal("TERM");
        self.wait()
    }

    /// Sends SIGKILL and waits.
    pub fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let status = self.child.try_wait().ok().flatten().map(|status| format!(", after {status}")).unwrap_or_default();
        self.kill();
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().map(|line| &line[..line.floor_char_boundary(300)]).collect();
            eprintln!("--- {}{status}\n{}", self.log.display(), lines[lines.len().saturating_sub(10)..].join("\n"));
        }
    }
}
