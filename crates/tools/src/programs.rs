//! The tools under NSQ's program names: the same flags, with NSQ's defaults and requirements.

use clap::{ArgGroup, ArgMatches, Args, Command, FromArgMatches};

use crate::Tool;
use crate::archive::Archive;
use crate::forward::Forward;
use crate::publish::Publish;
use crate::stat::Stat;
use crate::tail::Tail;
use crate::webhook::Webhook;

/// A name that the binary answers to.
pub struct Program {
    pub name: &'static str,
    define: fn(Command) -> Command,
    build: fn(&ArgMatches) -> Result<Tool, clap::Error>,
}

pub static PROGRAMS: [Program; 6] = [
    Program {
        name: "nsq_tail",
        define: |command| consumer(Tail::augment_args(command)),
        build: |matches| Tail::from_arg_matches(matches).map(Tail::like_nsq).map(Tool::Tail),
    },
    Program {
        name: "to_nsq",
        define: |command| require(Publish::augment_args(command), "nsqd_tcp_address"),
        build: |matches| Publish::from_arg_matches(matches).map(Tool::Pub),
    },
    Program {
        name: "nsq_to_file",
        define: |command| {
            let defaults = [
                ("channel", "nsq_to_file"),
                ("output_dir", "/tmp"),
                ("sync_interval", "30s"),
                ("log_prefix", "[nsq_to_file] "),
            ];
            defaults.into_iter().fold(consumer(Archive::augment_args(command)), default)
        },
        build: |matches| Archive::from_arg_matches(matches).map(Tool::Archive),
    },
    Program {
        name: "nsq_to_nsq",
        define: |command| {
            let command = default(Forward::augment_args(command), ("channel", "nsq_to_nsq"));
            require(consumer(command), "destination_nsqd_tcp_address")
        },
        build: |matches| Forward::from_arg_matches(matches).map(Tool::Forward),
    },
    Program {
        name: "nsq_to_http",
        define: |command| {
            default(consumer(Webhook::augment_args(command)), ("channel", "nsq_to_http"))
        },
        build: |matches| Webhook::from_arg_matches(matches).map(Tool::Webhook),
    },
    Program {
        name: "nsq_stat",
        define: |command| {
            let command =
                ["topic", "channel"].into_iter().fold(Stat::augment_args(command), require);
            require_address(command, "nsqd_http_address")
        },
        build: |matches| Stat::from_arg_matches(matches).map(Tool::Stat),
    },
];

impl Program {
    pub fn find(name: &str) -> Option<&'static Self> {
        PROGRAMS.iter().find(|program| program.name == name)
    }

    /// Its flags, in clap's syntax. As in Go, the last of a repeated flag wins.
    pub fn command(&self) -> Command {
        (self.define)(Command::new(self.name))
            .version(concat!("v1.3.0 (weir ", env!("CARGO_PKG_VERSION"), ")"))
            .args_override_self(true)
            // NSQ's tools ignore a stray word. Here it would be taken for a topic or a message.
            .mut_args(|arg| match arg.is_positional() {
                true => arg.hide(true).conflicts_with("topic"),
                false => arg,
            })
    }

    /// The tool that these matches of [`Self::command`] ask for.
    pub fn tool(&self, matches: &ArgMatches) -> Result<Tool, clap::Error> {
        (self.build)(matches)
    }
}

fn consumer(command: Command) -> Command {
    require_address(default(command, ("max_in_flight", "200")), "nsqd_tcp_address")
}

fn default(command: Command, (id, value): (&str, &'static str)) -> Command {
    command.mut_arg(id, |arg| arg.default_value(value))
}

fn require(command: Command, id: &str) -> Command {
    command.mut_arg(id, |arg| arg.required(true).hide_default_value(true).default_value(None))
}

fn require_address(command: Command, direct: &'static str) -> Command {
    let group = ArgGroup::new("address").args([direct, "lookupd_http_address"]).required(true);
    command.group(group).mut_arg(direct, |arg| arg.hide_default_value(true))
}

#[cfg(test)]
mod tests {
    use clap::Subcommand;

    use super::*;

    fn parse(line: &str) -> Result<ArgMatches, clap::Error> {
        let name = line.split(' ').next().unwrap();
        Program::find(name).unwrap().command().try_get_matches_from(line.split(' '))
    }

    #[test]
    fn every_definition_is_consistent() {
        Tool::augment_subcommands(Command::new("weir")).debug_assert();
        PROGRAMS.iter().for_each(|program| program.command().debug_assert());
    }

    #[test]
    fn nsq_names_have_nsq_defaults() {
        let matches = parse("nsq_to_file --topic t --nsqd-tcp-address h:1").unwrap();
        let text = |id| matches.get_raw(id).unwrap().next().unwrap();
        assert_eq!(
            ["channel", "output_dir", "sync_interval", "max_in_flight"].map(text),
            ["nsq_to_file", "/tmp", "30s", "200"]
        );
    }

    #[test]
    fn nsq_names_assume_no_address_and_take_no_stray_word() {
        for (line, named) in [
            ("nsq_tail --topic t", "--lookupd-http-address"),
            ("to_nsq --topic t", "--nsqd-tcp-address"),
            ("to_nsq --topic t --nsqd-tcp-address h:1 stray", "cannot be used with"),
            ("nsq_to_nsq --topic t --nsqd-tcp-address h:1", "--destination-nsqd-tcp-address"),
            ("nsq_stat --topic t --nsqd-http-address h:1", "--channel"),
        ] {
            let error = parse(line).unwrap_err().to_string();
            assert!(error.contains(named), "{line}: {error}");
        }
    }
}
