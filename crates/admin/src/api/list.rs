//! Lists that are searched, sorted and cut into pages here, since they may be very long.

use std::sync::Arc;

use serde::Serialize;
use weirmq_access::http::{self, Response};

use super::problem::{Problem, Result};

/// What a field is sorted by.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Key<'a> {
    None,
    Number(i128),
    Text(&'a str),
}

pub(crate) trait Field {
    fn key(&self) -> Key<'_>;
}

pub(crate) trait Row: Serialize {
    /// The fields that it can be sorted by.
    const FIELDS: &[&str];

    /// By their place in [`Self::FIELDS`].
    fn field(&self, place: usize) -> &dyn Field;

    /// Whether `found` holds for one of the fields that are searched.
    fn has_name(&self, found: impl Fn(&str) -> bool) -> bool;
}

/// Makes a struct a [`Row`]: with the fields that are searched, then the others that can be sorted by.
macro_rules! row {
    ($row:ty: $($name:ident),+; $($other:ident),*) => {
        impl $crate::api::list::Row for $row {
            const FIELDS: &[&str] = &[$(stringify!($name),)+ $(stringify!($other),)*];

            fn field(&self, place: usize) -> &dyn $crate::api::list::Field {
                [$(&self.$name as &dyn $crate::api::list::Field,)+ $(&self.$other,)*][place]
            }

            fn has_name(&self, found: impl Fn(&str) -> bool) -> bool {
                use $crate::api::list::{Field, Key};
                $(matches!(self.$name.key(), Key::Text(text) if found(text)))||+
            }
        }
    };
}
pub(crate) use row;

macro_rules! fields {
    ($($kind:ty),+ => |$value:ident| $key:expr) => {
        $(impl Field for $kind {
            fn key(&self) -> Key<'_> {
                let $value = self;
                $key
            }
        })+
    };
}
fields!(bool, i32, u32, u64 => |number| Key::Number((*number).into()));
fields!(f64 => |number| Key::Number((number * 1e6) as i128));
fields!(&str, String, Arc<str> => |text| Key::Text(text));

impl<T: Field> Field for Option<T> {
    fn key(&self) -> Key<'_> {
        self.as_ref().map_or(Key::None, T::key)
    }
}

/// The part of a list that a caller asks for.
pub(crate) struct Listing<'a> {
    /// In lower case.
    search: Option<String>,
    sort: Option<&'a str>,
    offset: usize,
    limit: usize,
}

impl<'a> Listing<'a> {
    pub const PARAMETERS: &'static str = "q sort offset limit";

    pub fn new(parameter: impl Fn(&str) -> Option<&'a str>) -> Result<Self> {
        let number = |name, default| {
            let wrong = |_| Problem::invalid(format_args!("{name} must be a whole number"));
            parameter(name).map_or(Ok(default), str::parse).map_err(wrong)
        };
        Ok(Self {
            search: parameter("q").filter(|text| !text.is_empty()).map(str::to_lowercase),
            sort: parameter("sort").filter(|field| !field.is_empty()),
            offset: number("offset", 0)?,
            limit: Some(number("limit", 100)?).filter(|&limit| limit > 0).unwrap_or(usize::MAX),
        })
    }

    /// Rows that sort alike stay in the order given.
    pub fn page<R: Row>(&self, mut rows: Vec<R>) -> Result<Response> {
        #[derive(Serialize)]
        struct Page<'a, R> {
            total: usize,
            items: Vec<&'a R>,
        }
        if let Some(search) = &self.search {
            rows.retain(|row| row.has_name(|name| name.to_lowercase().contains(search)));
        }
        let mut items: Vec<_> = rows.iter().collect();
        if let Some(sort) = self.sort {
            let name = sort.strip_prefix('-').unwrap_or(sort);
            let place = R::FIELDS.iter().position(|&field| field == name).ok_or_else(|| {
                Problem::invalid(format_args!(
                    "it cannot be sorted by {name:?}, only by {}",
                    R::FIELDS.join(", ")
                ))
            })?;
            let mut keyed: Vec<_> =
                items.iter().map(|&row| (row.field(place).key(), row)).collect();
            keyed.sort_by(|a, b| if name == sort { a.0.cmp(&b.0) } else { b.0.cmp(&a.0) });
            items = keyed.into_iter().map(|(_, row)| row).collect();
        }
        let items = items.into_iter().skip(self.offset).take(self.limit).collect();
        Ok(http::json(&Page { total: rows.len(), items }))
    }
}
