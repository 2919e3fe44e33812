//! The `event` that a route is given.

use mlua::{
    BorrowedStr, Error, Lua, LuaString, MetaMethod, UserData, UserDataFields, UserDataMethods,
};

use crate::config::Kind;
use crate::event::Event;
use crate::json;

impl UserData for Event {
    fn add_fields<F: UserDataFields<Self>>(fields: &mut F) {
        fields.add_field_method_get("body", |lua, event| lua.create_string(&event.body));
        fields.add_field_method_get("id", |_, event| Ok(event.id()));
        fields.add_field_method_get("attempts", |_, event| Ok(event.attempts));
        fields.add_field_method_get("timestamp", |_, event| Ok(event.stamp.seconds()));
        fields.add_field_method_get("source", |lua, event| lua.create_string(&event.source.name));
        fields.add_field_method_get("topic", |lua, event| match &event.source.kind {
            Kind::Nsq { topic, .. } => text(lua, Some(topic)),
            Kind::Amqp { .. } => Ok(None),
        });
        fields.add_field_method_get("channel", |lua, event| match &event.source.kind {
            Kind::Nsq { channel, .. } => text(lua, Some(channel)),
            Kind::Amqp { .. } => Ok(None),
        });
        fields.add_field_method_get("queue", |lua, event| match &event.source.kind {
            Kind::Nsq { .. } => Ok(None),
            Kind::Amqp { .. } => text(lua, Some(&event.source.name)),
        });
    }

    fn add_methods<M: UserDataMethods<Self>>(methods: &mut M) {
        methods.add_method("json", |lua, event, path: BorrowedStr| {
            let found = json::text_of(&event.body).and_then(|body| json::at(body, &path));
            text(lua, found.map_err(Error::external)?.as_deref())
        });
        methods.add_meta_method(MetaMethod::ToString, |_, event, ()| {
            Ok(format!("event {} from {}", event.id(), event.source.name))
        });
    }
}

fn text(lua: &Lua, text: Option<&str>) -> mlua::Result<Option<LuaString>> {
    text.map(|text| lua.create_string(text)).transpose()
}
