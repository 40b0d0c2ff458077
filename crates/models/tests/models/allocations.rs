//! A step allocates for what is new, not for each delta or each earlier message.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use keelwork::{Tool, TurnStatus};
use keelwork_core::message::AssistantMessage;
use keelwork_models::{Client, ModelRequest, Protocol};
use tokio::runtime::{Builder, Runtime};

use crate::cases::Case;
use crate::conversation::{continue_with, with_tools};
use crate::rules::PROTOCOLS;
use crate::server::{Reply, Server, models};

thread_local!(static COUNT: Cell<usize> = const { Cell::new(0) });

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every call is passed on unchanged, and the counter neither allocates nor has a destructor.
#[allow(unsafe_code)]
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        COUNT.set(COUNT.get() + 1);
        // SAFETY: the caller's promises are the ones that `System` needs.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// A client on this thread, and its server on another, so that only the client is counted.
struct Rig {
    client: Client,
    here: Runtime,
    _server: (Server, Runtime),
}

impl Rig {
    fn new(protocol: Protocol, reply: Reply) -> Self {
        let there = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let here = Builder::new_current_thread().enable_all().build().unwrap();
        let server = there.block_on(Server::replying([reply]));
        Self { client: here.block_on(server.client(protocol)), here, _server: (server, there) }
    }

    /// The allocations when `request` is sent a second time, and the reply.
    fn count(&self, request: &ModelRequest) -> (usize, AssistantMessage) {
        self.here.block_on(self.client.reply(request.clone())).unwrap();
        let before = COUNT.get();
        let reply = self.here.block_on(self.client.reply(request.clone())).unwrap();
        (COUNT.get() - before, reply)
    }
}

#[test]
fn deltas_cost_no_allocations() {
    for protocol in PROTOCOLS {
        let case = Case::named(protocol, "plain-text");
        // The delta with a line break, since an escape is what usually forces a copy.
        let events = || case.body.split_inclusive("\n\n").flat_map(|event| event.split_inclusive("\r\n\r\n"));
        let repeated = events().position(|event| event.contains(r"here:\n")).unwrap();
        let chunks = events()
            .enumerate()
            .flat_map(|(place, event)| vec![Vec::from(event); if place == repeated { 2000 } else { 1 }]);
        let (count, reply) =
            Rig::new(protocol, Reply { chunks: chunks.collect(), ..case.whole() }).count(&with_tools());
        assert_eq!(reply.parts.text().matches('\n').count(), 2000);
        assert!(count < 200, "{protocol}: {count} allocations for 2,000 deltas");
    }
}

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Anything {}

#[test]
fn turn_of_the_standard_agent_has_one_budget_in_every_protocol_at_any_age() {
    for protocol in PROTOCOLS {
        let replies = ["plain-tool-calls", "plain-text"].map(|case| Case::named(protocol, case).whole());
        let there = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let server = there.block_on(Server::new(move |place, _| replies[place % 2].clone()));
        let tool = |name| Tool::new(name, "Look", |_: Anything, _| async { Ok("x".repeat(100)) });
        let agent = keelwork::standard().plugin(models(server.endpoint().protocol(protocol))).tool(tool("read"));
        let mut counts = Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
            let session = agent.tool(tool("ls")).build().await.unwrap().session("ann", "s").await.unwrap();
            let mut counts = Vec::new();
            for _ in 0..60 {
                let before = COUNT.get();
                assert_eq!(session.turn("Look").await.unwrap().status, TurnStatus::Completed);
                counts.push(COUNT.get() - before);
            }
            counts
        });
        let [early, late] = [1..11, 50..60].map(|turns| *counts[turns].select_nth_unstable(5).1);
        println!("{protocol}: {early} and {late}");
        assert!(early <= 465 && late <= early + 5, "{protocol}: {early} allocations early and {late} late");
    }
}

#[test]
fn earlier_messages_cost_no_allocations() {
    for protocol in PROTOCOLS {
        let (rig, mut request) = (Rig::new(protocol, Case::named(protocol, "plain-tool-calls").whole()), with_tools());
        let (short, reply) = rig.count(&request);
        for _ in 0..300 {
            continue_with(&mut request, &reply);
            continue_with(&mut request, &AssistantMessage::new("lab:test", "Done"));
        }
        let (long, _) = rig.count(&request);
        println!("{protocol}: {short} and {long}");
        assert!(
            long <= short + 10 && short < 110,
            "{protocol}: {short} allocations with one message, {long} with 1,501"
        );
    }
}
