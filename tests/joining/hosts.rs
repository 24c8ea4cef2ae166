//! Hosts on a switch, each a network namespace. No packet leaves the namespaces that a test has made.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use common::process::{Process, example};

/// Set inside the namespaces, to the file that is mounted on their `/etc/hosts`.
const NAMES: &str = "NAMES_IN_NAMESPACE";
/// Names come from that file alone, so that no resolver of the machine's is asked.
const SET_UP: &str = r#"mount --bind "$NAMES_IN_NAMESPACE" /etc/hosts &&
    mount --bind "$1" /etc/nsswitch.conf && exec "$2" --ignored --nocapture --exact "$3""#;

/// Runs the calling test again in namespaces of its own, where it gets the switch. The first run gets `None`.
pub fn switch() -> Option<Switch> {
    if let Some(names) = std::env::var_os(NAMES) {
        shell(Command::new("sh"), "ip link add switch type bridge && ip link set switch up");
        return Some(Switch { names: names.into() });
    }
    example("node");
    let [names, sources] = [(); 2].map(|()| tempfile::NamedTempFile::new().unwrap());
    fs::write(&sources, "hosts: files\n").unwrap();
    let mut command = Command::new("unshare");
    command.args(["--net", "--mount", "--map-root-user", "sh", "-c", SET_UP, "-"]);
    command.arg(sources.path()).arg(std::env::current_exe().unwrap());
    // No proxy of the machine's is to be used.
    command.env_clear().env("PATH", std::env::var_os("PATH").unwrap());
    command.env(NAMES, names.path()).env("EXAMPLES_ARE_BUILT", "1");
    let output = command.arg(std::thread::current().name().unwrap()).output().unwrap();
    let [said, errors] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    assert!(said.contains("1 passed"), "{said}{errors}");
    print!("{said}");
    None
}

fn shell(mut sh: Command, script: &str) {
    let output = sh.args(["-c", script]).output().unwrap();
    assert!(output.status.success(), "{script}: {output:?}");
}

pub struct Switch {
    names: PathBuf,
}

/// The process only keeps the namespace alive.
pub struct Host(Process);

impl Switch {
    /// A host that reaches every other directly, whatever their addresses.
    pub fn host(&self, address: &str) -> Host {
        let holder = ["--net", "sh", "-c", "echo ready && exec cat"];
        let host = Host(Process::spawn(Command::new("unshare").args(holder)));
        let (_, id) = (host.0.line(), host.0.id());
        let cable = format!(
            "ip link add port{id} type veth peer name eth0 netns {id} &&
            ip link set port{id} master switch up"
        );
        shell(Command::new("sh"), &cable);
        host.run("ip link set lo up && ip link set eth0 up");
        host.move_to(address);
        // The kernel takes up to a second to notice the carrier.
        host.run("until ip link show eth0 | grep -q 'state UP'; do sleep 0.05; done");
        host
    }

    /// A host that others see at an address which none of its interfaces has, as behind one-to-one NAT.
    pub fn host_seen_at(&self, address: &str) -> Host {
        let host = self.host("172.17.0.2");
        host.run(&format!(
            "ip route add local {address} dev eth0 && ip route replace default dev eth0 src {address}"
        ));
        host
    }

    /// Gives the test's own process an address on the switch.
    pub fn plug_in(&self, address: &str) {
        let script = format!("ip link set lo up && ip address add {address}/24 dev switch");
        shell(Command::new("sh"), &script);
    }

    /// Sets what every host's resolver knows, in the form of `/etc/hosts`.
    pub fn set_names(&self, lines: &str) {
        fs::write(&self.names, lines).unwrap();
    }
}

impl Host {
    fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new("nsenter");
        command.args(["--net", "--target", &self.0.id().to_string()]).arg(program);
        command
    }

    pub fn run(&self, script: &str) {
        shell(self.command("sh"), script);
    }

    pub fn move_to(&self, address: &str) {
        self.run(&format!(
            "ip -4 address flush dev eth0 && ip address add {address}/24 dev eth0 &&
            ip route replace default dev eth0"
        ));
    }

    pub fn example(&self, name: &str, flags: &[&str]) -> Process {
        Process::spawn(self.command(example(name).get_program()).args(flags))
    }
}
