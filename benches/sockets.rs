//! How fast the `node` example takes in new events over loopback TCP, beside the rate at which this
//! machine checks signatures.
//!
//! The sender speaks the array dialect from records that were written beforehand, so that it costs
//! next to nothing. The node prints every event, to the null device. With `BASELINE_NODE` set to
//! another build of `node`, the two take turns and are compared as well.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Command, Stdio};
use std::time::Instant;

use nostr_sansio::Bytes;
use nostr_sansio::wire::{RecordReader, length_prefix};

use common::mesh_rig::{Traffic, Wire, short_note};

/// Within one peer's quota of offers.
const EVENTS: usize = 16_000;
const ROUNDS: usize = 9;

fn framed(record: &[u8]) -> Vec<u8> {
    [&length_prefix(record), record].concat()
}

fn signatures_per_second(traffic: &[Traffic], threads: usize) -> f64 {
    let start = Instant::now();
    std::thread::scope(|scope| {
        for share in traffic.chunks(EVENTS / threads) {
            scope.spawn(|| share.iter().for_each(Traffic::check_signature));
        }
    });
    EVENTS as f64 / start.elapsed().as_secs_f64()
}

fn events_per_second(mut command: Command, traffic: &[Traffic], verify_threads: &str) -> f64 {
    command.args(["--verify-threads", verify_threads]).stdout(Stdio::null()).stderr(Stdio::piped());
    let mut node = command.spawn().unwrap();
    let mut log = BufReader::new(node.stderr.take().unwrap()).lines().map(Result::unwrap);
    let mut stream =
        TcpStream::connect(log.next().unwrap().strip_prefix("listening on ").unwrap()).unwrap();
    stream.set_nodelay(true).unwrap();
    stream.set_read_timeout(Some(common::process::PATIENCE)).unwrap();
    let mut answers: HashMap<_, _> =
        traffic.iter().map(|t| (t.want.clone(), framed(&t.frame))).collect();
    let mut out = framed(br#"["REQ","all",{}]"#);
    out.extend(traffic.iter().flat_map(|traffic| framed(&traffic.offer)));

    let (start, mut reader, mut buffer) =
        (Instant::now(), RecordReader::new(1 << 16), vec![0; 1 << 16]);
    'exchange: loop {
        stream.write_all(&out).unwrap();
        out.clear();
        let count = stream.read(&mut buffer).unwrap();
        assert!(count > 0, "the node hung up");
        let mut read = Bytes::copy_from_slice(&buffer[..count]);
        while let Some(record) = reader.next_record(&mut read).transpose().unwrap() {
            if record.starts_with(br#"["EVENT""#) {
                break 'exchange;
            }
            if let Some(frame) = answers.remove(&record) {
                out.extend(frame);
                // Asking for the last event back shows when the node has it.
                out.extend(answers.is_empty().then(|| framed(&record)).into_iter().flatten());
            }
        }
    }
    let rate = EVENTS as f64 / start.elapsed().as_secs_f64();
    node.kill().unwrap();
    node.wait().unwrap();
    rate
}

fn main() {
    let traffic =
        Vec::from_iter((0..EVENTS as u64).map(|n| Traffic::new(Wire::Array, short_note(n))));
    let baseline = std::env::var_os("BASELINE_NODE");
    let rounds = Vec::from_iter((0..ROUNDS).map(|_| {
        let mut round =
            vec![signatures_per_second(&traffic, 1), signatures_per_second(&traffic, 2)];
        for threads in ["0", "2"] {
            round.push(events_per_second(common::process::example("node"), &traffic, threads));
            let baseline = baseline.as_ref().map(Command::new);
            round
                .push(baseline.map_or(f64::NAN, |node| events_per_second(node, &traffic, threads)));
        }
        round
    }));
    let median = |figure: &dyn Fn(&Vec<f64>) -> f64| {
        let mut values = Vec::from_iter(rounds.iter().map(figure));
        values.sort_by(f64::total_cmp);
        values[ROUNDS / 2]
    };
    // Each row's place in a round, and the place of what it is compared with.
    let rows = [
        ("signature checks, one thread", 0, 0, "itself"),
        ("node, verifying inline", 2, 0, "one thread's checks"),
        ("node --verify-threads 2", 4, 2, "the inline node"),
        ("signature checks, two threads", 1, 0, "one thread's checks"),
        ("node, verifying inline", 2, 3, "the baseline"),
        ("node --verify-threads 2", 4, 5, "the baseline"),
    ];
    for (name, row, base, base_name) in rows {
        let (rate, ratio) =
            (median(&|round| round[row]), median(&|round| round[row] / round[base]));
        if !ratio.is_nan() {
            println!("{name:<30} {rate:>7.0} a second   {ratio:.2} times {base_name}");
        }
    }
}
