//! Shows the types of libraries as their users think of them, and gives them their usual operations. Their own functions
//! are mostly inlined, so there is no code to call.
//!
//! [`table::TYPES`] maps each type to a [`View`], and printing, indexing and methods are written once for each kind of
//! view. A type whose members are not as expected has no view, and is shown raw.

mod cute;
mod groups;
mod layout;
mod operations;
mod standard;
mod table;

pub use layout::{IntTuple, Layout, Tensor};
pub use operations::{apply, index};
pub use table::{small_floats, wrapped_number};

use crate::error::{Error, Result};
use crate::expression::named_member;
use crate::types::{MAX_NESTING, Type};
use crate::value::{Object, ObjectChildren, ValuePlace, ValueReader};

#[derive(Debug, Clone)]
pub enum View {
    /// The type stands for one number or pointer.
    Value(Object),
    Optional(Option<Object>),
    /// An array, and its length, which may be 0.
    Elements(Object, u64),
    Tuple(Vec<Object>),
    Complex([Object; 2]),
    /// What the type's methods return, by their names.
    Properties(Vec<(&'static str, Object)>),
    IntTuple(IntTuple),
    Layout(Layout),
    Tensor(Tensor),
}

/// Why a type gets no view.
enum NoView {
    /// Its members or its name are not those that the table expects.
    Unfamiliar,
    Unreadable(Error),
}

impl From<Error> for NoView {
    fn from(error: Error) -> NoView {
        NoView::Unreadable(error)
    }
}

type Attempt<T = View> = std::result::Result<T, NoView>;

fn familiar<T>(found: Option<T>) -> Attempt<T> {
    found.ok_or(NoView::Unfamiliar)
}

/// An object of a library's type, and the means to read it.
#[derive(Clone, Copy)]
struct Instance<'a> {
    object: &'a Object,
    reader: ValueReader<'a>,
}

impl<'a> Instance<'a> {
    /// Follows a path of members, such as `data.x`. Each may be inherited.
    fn member(self, path: &str) -> Attempt<Object> {
        path.split('.')
            .try_fold(self.object.clone(), |object, name| familiar(named_member(&object, name, self.reader)?))
    }

    fn any_member(self, paths: &[&str]) -> Attempt<Object> {
        let mut attempts = paths.iter().map(|path| self.member(path));
        attempts.find(|attempt| !matches!(attempt, Err(NoView::Unfamiliar))).unwrap_or(Err(NoView::Unfamiliar))
    }

    fn integer(self, path: &str) -> Attempt<u64> {
        Ok(self.reader.integer(&self.member(path)?)?)
    }

    fn name(self) -> &'a str {
        self.object.ty.record().map_or("", |record| record.full_name())
    }

    /// The numbers, pointers and arrays that the object holds, in the order of their declarations.
    fn leaves(self) -> Result<Vec<Object>> {
        fn add(object: Object, reader: ValueReader<'_>, depth: usize, leaves: &mut Vec<Object>) -> Result<()> {
            let Some(record) = object.ty.record().filter(|_| depth < MAX_NESTING) else {
                leaves.push(object);
                return Ok(());
            };
            record
                .members()
                .iter()
                .try_for_each(|member| add(reader.member(&object, member)?, reader, depth + 1, leaves))
        }
        let mut leaves = Vec::new();
        add(self.object.clone(), self.reader, 0, &mut leaves).map(|()| leaves)
    }
}

/// Returns `None` if the type is not one of a library's.
pub fn view(object: &Object, reader: ValueReader<'_>) -> Result<Option<View>> {
    if let ValuePlace::View(view) = &object.place {
        return Ok(Some(View::clone(view)));
    }
    match table::describe(Instance { object, reader }) {
        Ok(view) => Ok(Some(view)),
        Err(NoView::Unfamiliar) => Ok(None),
        Err(NoView::Unreadable(error)) => Err(error),
    }
}

/// Returns the number or pointer that an object stands for, if it is of such a type.
pub fn value_of(object: &Object, reader: ValueReader<'_>) -> Result<Option<Object>> {
    Ok(match view(object, reader)? {
        Some(View::Value(value)) => Some(value),
        Some(View::IntTuple(IntTuple::Integer(integer))) => Some(integer.to_object()),
        _ => None,
    })
}

/// Returns what an operator sees of an object: the number or pointer that it stands for, or else the object itself.
pub fn decay(object: Object, reader: ValueReader<'_>) -> Result<Object> {
    if object.ty.record().is_none() {
        return Ok(object);
    }
    Ok(value_of(&object, reader)?.unwrap_or(object))
}

impl View {
    fn into_object(self, type_name: &str) -> Object {
        Object { ty: Type::opaque(type_name), place: ValuePlace::View(self.into()) }
    }

    /// Returns `None` if an editor is to show the raw members.
    pub fn children(&self) -> Option<ObjectChildren> {
        let named = |names: &[&str]| ObjectChildren::Members(names.iter().map(|&name| name.into()).collect());
        Some(match self {
            View::Value(value) if value.ty.pointed_array().is_some() => ObjectChildren::Target,
            View::Value(_) => return None,
            View::Optional(Some(_)) => ObjectChildren::Target,
            View::Optional(None) | View::IntTuple(_) | View::Layout(_) => named(&[]),
            View::Elements(_, length) => ObjectChildren::Elements(*length),
            View::Tuple(items) => ObjectChildren::Elements(items.len() as u64),
            View::Complex(_) => named(&["real", "imag"]),
            View::Properties(all) => named(&all.iter().map(|&(name, _)| name).collect::<Vec<_>>()),
            View::Tensor(tensor) => ObjectChildren::Elements(tensor.index_count()),
        })
    }
}
