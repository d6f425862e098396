//! The walk's judgement, on graphs small enough to read. The live suite tries it on real ones.

use super::{Chain, DEEPEST, End, Walk};
use crate::facts::Pod;
use crate::model::Pid;
use crate::model::cause::{Cause, Certainty};
use crate::model::diagnosis::Diagnosis;
use crate::model::time::{Nanos, SECOND};
use crate::model::waits::{Condition, Demand, Manner, Role, Task, Wait, WaitGraph, WaitKind};

const STEP_BEGAN: Nanos = 100 * SECOND;
const READ_AT: Nanos = 130 * SECOND;
const KINDS: [WaitKind; 6] = [
    WaitKind::Child,
    WaitKind::Pipe,
    WaitKind::UnixSocket,
    WaitKind::Tcp,
    WaitKind::FileLock,
    WaitKind::Tracer,
];

/// A process with one thread, which is older than the step.
fn task(pid: Pid, condition: Condition, waits: Vec<Wait>) -> Task {
    Task { pid, name: format!("p{pid}"), threads: 1, condition, waits, ..Task::default() }
}

fn waiter(pid: Pid, waits: Vec<Wait>) -> Task {
    task(pid, Condition::Idle, waits)
}

fn wait(kind: WaitKind, manner: Manner, holders: &[Pid]) -> Wait {
    Wait { kind, manner, holders: holders.into(), ..Wait::default() }
}

fn lock(holder: Pid) -> Wait {
    wait(WaitKind::FileLock, Manner::Blocked, &[holder])
}

/// A socket in an event loop.
fn watched(demand: Demand, holder: Pid) -> Wait {
    Wait { demand, ..wait(WaitKind::UnixSocket, Manner::Watching, &[holder]) }
}

/// Walks from the first task.
fn walk<T>(tasks: Vec<Task>, read: impl FnOnce(&Chain) -> T) -> T {
    let (first, graph, pod) = (tasks[0].pid, WaitGraph { tasks }, Pod::default());
    read(&Walk::new(&graph, &pod, STEP_BEGAN, READ_AT).from(first).unwrap())
}

fn diagnose(tasks: Vec<Task>) -> Diagnosis {
    walk(tasks, |chain| chain.diagnosis(Cause::CniDelBlocked, chain.story(), Vec::new()))
}

fn blamed(diagnosis: &Diagnosis) -> (Option<Pid>, Certainty) {
    (diagnosis.culprit.as_ref().and_then(|culprit| culprit.pid), diagnosis.certainty())
}

fn commands(diagnosis: &Diagnosis) -> Vec<String> {
    diagnosis.commands().into_iter().map(|command| command.run).collect()
}

#[test]
fn an_event_loop_is_followed_along_its_unread_request() {
    let diagnosis = diagnose(vec![
        waiter(1, vec![watched(Demand::Nothing, 2), watched(Demand::Queued, 3)]),
        task(2, Condition::Stopped, vec![]),
        task(3, Condition::Stopped, vec![]),
    ]);
    assert_eq!(blamed(&diagnosis), (Some(3), Certainty::Proven));
    assert_eq!(commands(&diagnosis), ["kill -CONT 3"]);
}

#[test]
fn a_server_that_forks_for_the_request_is_passed_over_for_its_child() {
    let handler = Task { parent: 2, started: STEP_BEGAN, ..task(3, Condition::Busy, vec![]) };
    let diagnosis = diagnose(vec![
        waiter(1, vec![wait(WaitKind::Tcp, Manner::Reading, &[2, 3])]),
        task(2, Condition::Asleep(None), vec![]),
        handler,
    ]);
    assert_eq!(blamed(&diagnosis), (Some(3), Certainty::Likely));
}

#[test]
fn a_server_that_waits_for_its_child_is_a_link_though_both_have_the_connection() {
    let helper = Task { parent: 2, started: STEP_BEGAN, ..task(3, Condition::Busy, vec![]) };
    let diagnosis = diagnose(vec![
        waiter(1, vec![wait(WaitKind::Tcp, Manner::Reading, &[2, 3])]),
        waiter(2, vec![wait(WaitKind::Child, Manner::Reading, &[3])]),
        helper,
    ]);
    assert_eq!(Vec::from_iter(diagnosis.chain.iter().map(|link| link.pid)), [1, 2, 3]);
}

#[test]
fn a_connection_with_no_request_on_it_proves_nothing() {
    let tasks =
        vec![waiter(1, vec![watched(Demand::Nothing, 2)]), task(2, Condition::Stopped, vec![])];
    assert_eq!(blamed(&diagnose(tasks)), (Some(2), Certainty::Likely));
}

#[test]
fn one_holder_of_a_lock_may_be_ended_but_not_one_of_two() {
    let idler = |pid| task(pid, Condition::Asleep(None), vec![]);
    let alone = diagnose(vec![waiter(1, vec![lock(2)]), idler(2)]);
    assert_eq!(commands(&alone), ["kill 2"]);

    let shared = wait(WaitKind::FileLock, Manner::Blocked, &[2, 3]);
    let rivals = diagnose(vec![waiter(1, vec![shared]), idler(2), idler(3)]);
    assert_eq!((rivals.certainty(), commands(&rivals)), (Certainty::Likely, vec![]));
}

#[test]
fn a_holder_that_is_at_work_or_a_part_of_the_runtime_is_not_ended() {
    let holders = [
        task(2, Condition::Busy, vec![]),
        task(2, Condition::Asleep(Some(20 * SECOND)), vec![]),
        Task { role: Role::Shim, ..waiter(2, vec![]) },
        Task { started: STEP_BEGAN + SECOND, ..waiter(2, vec![]) },
    ];
    for holder in holders {
        let diagnosis = diagnose(vec![waiter(1, vec![lock(2)]), holder]);
        assert_eq!((blamed(&diagnosis).0, commands(&diagnosis)), (Some(2), vec![]));
    }
}

#[test]
fn a_holder_that_was_not_read_leaves_a_doubt() {
    assert_eq!(diagnose(vec![waiter(1, vec![lock(2)])]).certainty(), Certainty::Likely);
}

#[test]
fn a_lock_whose_holder_is_not_known_is_no_server_to_restore() {
    let advice = |kind| {
        let on_file = Wait { on: "/run/x".into(), ..wait(kind, Manner::Blocked, &[]) };
        walk(vec![waiter(1, vec![on_file])], |chain| chain.advice())
    };
    assert_eq!(advice(WaitKind::FileLock), "Find the holder of the lock on /run/x with `lslocks`.");
    assert_eq!(advice(WaitKind::UnixSocket), "Restore what should answer on /run/x.");
}

#[test]
fn a_cycle_is_a_deadlock() {
    let tasks = vec![waiter(1, vec![lock(2)]), waiter(2, vec![lock(3)]), waiter(3, vec![lock(2)])];
    assert_eq!(walk(tasks, |chain| (chain.end, chain.hops().len())), (End::Deadlock, 3));
}

#[test]
fn a_daemons_wait_for_another_pod_is_no_link() {
    let other = Wait { on: "/var/log/pods/shop_web_1234/app/0.log".into(), ..lock(2) };
    let daemon = Task { role: Role::Daemon, ..waiter(1, vec![other]) };
    assert!(!walk(vec![daemon, task(2, Condition::Stopped, vec![])], |it| it.shows_something()));
}

#[test]
fn a_child_that_started_in_its_parents_tick_is_its_parents_doing() {
    let parent = waiter(1, vec![wait(WaitKind::Child, Manner::Reading, &[2])]);
    let child = task(2, Condition::Asleep(None), vec![]);
    let tasks =
        vec![Task { started: STEP_BEGAN + 1000, ..parent }, Task { started: STEP_BEGAN, ..child }];
    assert!(walk(tasks, |chain| chain.is_own_doing_of(0)));
}

fn any_task(random: &mut fastrand::Rng, pid: Pid, pids: Pid) -> Task {
    let mut any_wait = |_| {
        let manner = random.choice([Manner::Watching, Manner::Reading, Manner::Blocked]).unwrap();
        let holders: Vec<Pid> = (0..random.u8(..3)).map(|_| random.u32(1..=pids + 1)).collect();
        Wait {
            demand: random.choice([Demand::Nothing, Demand::SpokeLast, Demand::Queued]).unwrap(),
            channel: random.u64(..4),
            ..wait(random.choice(KINDS).unwrap(), manner, &holders)
        }
    };
    let waits = (0..pid % 4).map(&mut any_wait).collect();
    let conditions = [Condition::Idle, Condition::Asleep(None), Condition::Busy, Condition::Unread];
    Task {
        threads: random.u32(1..3),
        started: random.u64(..READ_AT),
        ..task(pid, random.choice(conditions).unwrap(), waits)
    }
}

#[test]
fn on_any_graph_a_chain_is_a_bounded_path_and_a_doubt_brings_no_harm() {
    let mut harmful = 0;
    for seed in 0..3000 {
        let mut random = fastrand::Rng::with_seed(seed);
        let pids = random.u32(1..40);
        let tasks = (1..=pids).map(|pid| any_task(&mut random, pid, pids)).collect();
        walk(tasks, |chain| {
            let hops = chain.hops();
            assert!(hops.len() <= DEEPEST + 1, "seed {seed}");
            for (index, pair) in hops.windows(2).enumerate() {
                let next = pair[1].task.pid;
                assert!(pair[0].wait.unwrap().holders.contains(&next), "seed {seed}");
                assert!(hops[..=index].iter().all(|hop| hop.task.pid != next), "seed {seed}");
            }
            let diagnosis = chain.diagnosis(Cause::CniDelBlocked, chain.story(), Vec::new());
            if commands(&diagnosis).iter().any(|run| run.starts_with("kill ")) {
                assert!(chain.is_sure, "seed {seed}: {diagnosis:#?}");
                harmful += 1;
            }
        });
    }
    assert!(harmful > 0, "no graph gave a command that loses work");
}
