//! `redis.register_function`.

use crate::fault::{Fault, Outcome};
use crate::header::{BAD_NAME, is_valid_name};
use crate::lua::{Kind, Lua, TOP, Table};
use crate::{Flags, Function};

#[derive(Default)]
struct Declaration {
    name: Option<Vec<u8>>,
    description: Option<Vec<u8>>,
    flags: Flags,
    /// The slot of the function.
    callback: Option<i32>,
}

pub(super) fn register_function(lua: &mut Lua<'_>) -> Outcome<i32> {
    let mut registered = lua.context.run.registered.borrow_mut();
    let registered = registered.as_mut();
    let registered =
        registered.ok_or(Fault::Reply("redis.register_function can only be called on FUNCTION LOAD command"))?;
    let Declaration { name, description, flags, callback } = match lua.arguments() {
        1 => named_arguments(lua)?,
        2 => positional_arguments(lua)?,
        _ => return Err(Fault::Reply("wrong number of arguments to redis.register_function")),
    };
    let name = name.ok_or(Fault::Reply("redis.register_function must get a function name argument"))?;
    let callback = callback.ok_or(Fault::Reply("redis.register_function must get a callback argument"))?;
    if !is_valid_name(&name) {
        return Err(Fault::Reply(BAD_NAME));
    }
    registered.bytes += size_of::<Function>() + 2 * name.len() + description.as_ref().map_or(0, Vec::len);
    lua.afford(registered.bytes)?;
    if !registered.names.insert(name.to_ascii_lowercase()) {
        return Err(Fault::Reply("Function already exists in the library"));
    }
    lua.push_copy(callback);
    registered.functions.push(Function { name, description, flags, handle: lua.retain() });
    Ok(0)
}

fn text(lua: &Lua<'_>, slot: i32, complaint: &'static str) -> Outcome<Vec<u8>> {
    match lua.kind(slot) {
        Kind::String | Kind::Number => Ok(lua.bytes(slot).to_vec()),
        _ => Err(Fault::Reply(complaint)),
    }
}

fn positional_arguments(lua: &Lua<'_>) -> Outcome<Declaration> {
    let name = text(lua, 1, "first argument to redis.register_function must be a string")?;
    if lua.kind(2) != Kind::Function {
        return Err(Fault::Reply("second argument to redis.register_function must be a function"));
    }
    Ok(Declaration { name: Some(name), callback: Some(2), ..Declaration::default() })
}

fn named_arguments(lua: &mut Lua<'_>) -> Outcome<Declaration> {
    let table = lua.table(1).ok_or(Fault::Reply(
        "calling redis.register_function with a single argument is only applicable to Lua table (representing named \
         arguments).",
    ))?;
    let (mut declaration, mut callback_key) = (Declaration::default(), None);
    lua.push_nil();
    while lua.next(table) {
        // Reading a number as text changes it, which the key must be spared.
        lua.push_copy(-2);
        let key = text(lua, TOP, "named argument key given to redis.register_function is not a string")?;
        lua.pop(1);
        match &key.to_ascii_lowercase()[..] {
            b"function_name" => {
                let complaint = "function_name argument given to redis.register_function must be a string";
                declaration.name = Some(text(lua, TOP, complaint)?);
            }
            b"description" => {
                let complaint = "description argument given to redis.register_function must be a string";
                declaration.description = Some(text(lua, TOP, complaint)?);
            }
            b"callback" if lua.kind(TOP) == Kind::Function => callback_key = Some(key),
            b"callback" => {
                return Err(Fault::Reply("callback argument given to redis.register_function must be a function"));
            }
            b"flags" => {
                let complaint = "flags argument to redis.register_function must be a table representing function flags";
                declaration.flags = flags(lua, lua.table(TOP).ok_or(Fault::Reply(complaint))?)?;
            }
            _ => return Err(Fault::Reply("unknown argument given to redis.register_function")),
        }
        lua.pop(1);
    }
    if let Some(key) = callback_key {
        lua.push_bytes(&key)?;
        lua.look_up(table);
        declaration.callback = Some(lua.top());
    }
    Ok(declaration)
}

fn flags(lua: &mut Lua<'_>, names: Table) -> Outcome<Flags> {
    let mut flags = Flags::empty();
    for index in 1.. {
        lua.push_element(names, index);
        if lua.kind(TOP) == Kind::Nil {
            break;
        }
        flags |= Flags::named(&lua.bytes(TOP).to_ascii_lowercase()).ok_or(Fault::Reply("unknown flag given"))?;
        lua.pop(1);
    }
    lua.pop(1);
    Ok(flags)
}
