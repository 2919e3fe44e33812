use crate::running::{command, start};
use crate::support::{AuthServer, Weir};

#[test]
fn the_secret_comes_from_a_flag_an_option_or_the_environment() {
    let auth = AuthServer::granting("^t$");
    let weir = Weir::guarded(&[&auth.flag()]);
    let run = |line: &str| start(&format!("{line} --nsqd-tcp-address {}", weir.tcp));
    run("weir pub t tea --auth-secret sesame").succeeds();
    let mut publish = command(&format!("weir pub t rice --address {}", weir.tcp));
    assert!(publish.env("WEIR_AUTH_SECRET", "sesame").status().unwrap().success());

    assert_eq!(run("weir tail t -n 2 --auth-secret sesame").succeeds(), "tea\nrice\n");
    assert_eq!(
        run("nsq_tail -topic t -n 2 -consumer-opt auth_secret,sesame").succeeds(),
        "tea\nrice\n"
    );
    assert!(auth.asked().iter().all(|path| path.contains("secret=sesame")));
}

#[test]
fn a_tool_that_is_not_let_in_says_so_and_keeps_the_secret() {
    let auth = AuthServer::granting("^t$");
    let weir = Weir::guarded(&[&auth.flag()]);
    let run = |line: &str| start(&format!("weir {line} --address {}", weir.tcp));
    for tool in ["pub other tea", "tail other"] {
        run(tool).fails_with("secret");
        let mut refused = run(&format!("{tool} --auth-secret sesame"));
        refused.fails_with("E_UNAUTHORIZED");
        assert!(!(refused.read("stderr") + &weir.log()).contains("sesame"));
    }
    assert!(weir.topic_stats("other").is_null());
}
