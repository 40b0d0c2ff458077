keelwork_conformance::step_loop_tests!(keelwork_conformance::rig::Standard::default());
