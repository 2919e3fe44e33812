//! The users in a file of definitions. They move only when asked for: a file of them holds hashes,
//! and the first to be imported turns authentication on.

use serde::Deserialize;
use serde_json::Value;
use weirmq_access::{Grant, RABBITMQ_HASH_PREFIX, Right, User, Users};
use weirmq_engine::Pattern;

use crate::api::problem::{Problem, Result};

#[derive(Deserialize)]
struct RabbitmqUser {
    name: String,
    #[serde(default)]
    password_hash: String,
    #[serde(default)]
    hashing_algorithm: Option<String>,
    /// A list, or in older files a string with commas.
    #[serde(default)]
    tags: Value,
}

#[derive(Deserialize)]
struct Permission {
    user: String,
    vhost: String,
    configure: String,
    write: String,
    read: String,
}

fn part<T: Default + for<'a> Deserialize<'a>>(file: &Value, name: &str) -> Result<T> {
    file.get(name)
        .map_or_else(|| Ok(T::default()), T::deserialize)
        .map_err(|why| Problem::invalid(why).at(name))
}

pub(super) fn read(file: &Value, is_wanted: bool, warnings: &mut Vec<String>) -> Result<Users> {
    if !is_wanted {
        let has_any = |part: &Value| part.as_array().is_none_or(|items| !items.is_empty());
        if file.get("users").is_some_and(has_any) {
            warnings.push("\"users\" is not imported unless asked for, with --users".into());
        }
        return Ok(Users::new());
    }
    if file.get("weir_definitions").is_some() {
        return part(file, "users");
    }
    let mut users = Users::new();
    for given in part::<Vec<RabbitmqUser>>(file, "users")? {
        users.insert(given.name.clone(), user(given, warnings));
    }
    for Permission { user: name, vhost, configure, write, read } in
        part::<Vec<_>>(file, "permissions")?
    {
        let place = || format!("the permissions of {name:?} in {vhost:?}");
        let user = users
            .get_mut(&name)
            .ok_or_else(|| Problem::invalid("the user is not in the file").at(place()))?;
        let is_none = |regex: &str| matches!(regex, "" | "^$");
        if !is_none(&configure)
            && [&write, &read].iter().any(|&other| *other != configure && other != ".*")
        {
            warnings.push(format!(
                "{}: configure becomes admin, which includes read and write",
                place()
            ));
        }
        for (right, regex) in
            [(Right::Admin, &configure), (Right::Write, &write), (Right::Read, &read)]
        {
            if !is_none(regex) {
                let pattern = Pattern::new(&format!("re:{regex}"))
                    .map_err(|why| Problem::invalid(why).at(place()))?;
                user.grants
                    .push(Grant { vhost: Some(vhost.clone()), ..Grant::new(right, pattern) });
            }
        }
    }
    Ok(users)
}

fn user(given: RabbitmqUser, warnings: &mut Vec<String>) -> User {
    let RabbitmqUser { name, password_hash, hashing_algorithm, tags } = given;
    let is_usable =
        !password_hash.is_empty() && hashing_algorithm.is_none_or(|kind| kind.contains("sha"));
    if !is_usable {
        warnings.push(format!(
            "user {name:?} has no SHA-256 or SHA-512 hash, and needs a new password"
        ));
    }
    let is_administrator = match &tags {
        Value::String(list) => list.split(',').any(|tag| tag.trim() == "administrator"),
        _ => tags.as_array().is_some_and(|tags| tags.iter().any(|tag| tag == "administrator")),
    };
    User {
        password_hash: is_usable.then(|| format!("{RABBITMQ_HASH_PREFIX}{password_hash}")),
        grants: if is_administrator { Grant::everything() } else { Vec::new() },
        tokens: Vec::new(),
    }
}
