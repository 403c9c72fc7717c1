//! The functions that send a command to the server.

use resp::{DoubleText, OwnedArgs, Reply};

use super::{push_own_error, to_lua};
use crate::fault::{Fault, Outcome};
use crate::lua::{Kind, Lua, TOP};
use crate::{Event, number};

pub(super) fn call(lua: &mut Lua<'_>) -> Outcome<i32> {
    if ask(lua, Event::Call)? { Ok(1) } else { Err(Fault::Thrown) }
}

pub(super) fn pcall(lua: &mut Lua<'_>) -> Outcome<i32> {
    match ask(lua, Event::Call) {
        Err(Fault::Reply(message)) => push_own_error(lua, message)?,
        other => _ = other?,
    }
    Ok(1)
}

pub(super) fn acl_check_cmd(lua: &mut Lua<'_>) -> Outcome<i32> {
    if !ask(lua, Event::Permits)? {
        return Err(Fault::Thrown);
    }
    lua.push_boolean(lua.number(TOP) != 0.0);
    Ok(1)
}

/// Sends the arguments as a command, and pushes the answer. False means that that is an error.
#[inline]
fn ask(lua: &mut Lua<'_>, event: Event) -> Outcome<bool> {
    let outcome = exchange(lua, event);
    lua.context.run.exchange.borrow_mut().clear();
    outcome
}

#[inline]
fn exchange(lua: &mut Lua<'_>, event: Event) -> Outcome<bool> {
    let (context, run) = (lua.context, &lua.context.run);
    let mut exchange = run.exchange.borrow_mut();
    gather_command(lua, &mut exchange.command)?;
    exchange.answer.protocol = run.protocol.get();
    exchange.answer.set_ceiling(context.limit.get());
    drop(exchange);

    context.suspend(event)?;

    let answer = &mut run.exchange.borrow_mut().answer;
    match answer.contiguous() {
        Some(frame) if !answer.overflowed() => to_lua::push_answer(lua, frame),
        _ => drain(lua, answer).and_then(|frame| to_lua::push_answer(lua, &frame)),
    }
}

#[inline]
fn gather_command(lua: &mut Lua<'_>, command: &mut OwnedArgs) -> Outcome {
    if lua.arguments() == 0 {
        return Err(Fault::Reply("Please specify at least one argument for this redis lib call"));
    }
    let mut bytes = 0;
    for slot in 1..=lua.arguments() {
        match lua.kind(slot) {
            Kind::String => {
                let word = lua.bytes_argument(slot)?;
                bytes += word.len();
                lua.afford(bytes)?;
                command.push(word);
            }
            Kind::Number => match lua.number(slot) {
                nan if nan.is_nan() => command.push(number::nan_text(nan)),
                // The sum turns -0 into 0.
                number => command.push(&DoubleText::new(number + 0.0)),
            },
            _ => return Err(Fault::Reply("Lua redis lib command arguments must be strings or integers")),
        }
    }
    Ok(())
}

/// Collects an answer that is in pieces, or that is written only as it is read, and may be endless.
fn drain(lua: &mut Lua<'_>, answer: &mut Reply) -> Outcome<Vec<u8>> {
    let mut frame = Vec::new();
    while !answer.is_empty() && !answer.overflowed() {
        answer.refill();
        let before = frame.len();
        for piece in answer.unsent() {
            lua.afford(frame.len() + piece.len())?;
            frame.extend_from_slice(piece);
        }
        answer.consume(frame.len() - before);
    }
    if answer.overflowed() { Err(Fault::MEMORY) } else { Ok(frame) }
}
