//! `table.sort`. A list of only numbers or only strings has just one order, so it need not go through Lua's algorithm.

use std::cmp::Ordering;
use std::mem;

use crate::fault::{Fault, Outcome};
use crate::libraries::{BYTES_PER_STEP, charge_for_slots};
use crate::lua::{Context, Kind, Lua, ORIGINAL, TOP, Table};

/// Items that weigh no more than this together are sorted without a pause.
const MAX_WEIGHT_AT_ONCE: usize = 4096;

/// Some lists take quadratic time, and LuaJIT's own comparisons are out of the hook's sight. So is any function
/// that is not a script's.
pub(super) fn sort(lua: &mut Lua<'_>) -> Outcome<i32> {
    let table = lua.table_argument(1)?;
    if lua.is_given(2) && (lua.kind(2) != Kind::Function || lua.is_script_function(2)) {
        return lua.context.check_depth().map(|()| ORIGINAL);
    }
    if !lua.is_given(2) && (sort_numbers(lua, table)? || sort_strings(lua, table)?) {
        return Ok(0);
    }
    lua.push_upvalue(1);
    lua.push_copy(1);
    if lua.is_given(2) {
        lua.push_copy(2);
        lua.push_closure(1, |lua: &mut Lua<'_>| {
            lua.push_upvalue(1);
            call_comparison(lua).map(|()| 1)
        });
    } else {
        lua.push_native(is_less);
    }
    lua.call(2, Some(0), None)?;
    Ok(0)
}

fn is_less(lua: &mut Lua<'_>) -> Outcome<i32> {
    lua.context.work(1)?;
    match (lua.kind(1), lua.kind(2)) {
        (Kind::Number, Kind::Number) => lua.push_boolean(lua.number(1) < lua.number(2)),
        (Kind::String, Kind::String) => {
            let (left, right) = (lua.bytes_argument(1)?, lua.bytes_argument(2)?);
            lua.context.work(left.len().min(right.len()) / BYTES_PER_STEP)?;
            lua.push_boolean(left < right);
        }
        (left, right) if left != right => {
            return Err(Fault::message(format!("attempt to compare {} with {}", left.name(), right.name())));
        }
        (kind, _) => {
            if !lua.push_metatable(1).is_some_and(|metatable| lua.push_field(metatable, "__lt") != Kind::Nil) {
                return Err(Fault::message(format!("attempt to compare two {} values", kind.name())));
            }
            call_comparison(lua)?;
        }
    }
    Ok(1)
}

/// Replaces the function on top with its result for the two arguments. It could be one such as `table.maxn`.
fn call_comparison(lua: &mut Lua<'_>) -> Outcome {
    charge_for_slots(lua)?;
    lua.push_copy(1);
    lua.push_copy(2);
    lua.call(2, Some(1), None)
}

/// False if the list is left as it was. Where a NaN or a negative zero ends up depends on the algorithm.
fn sort_numbers(lua: &mut Lua<'_>, table: Table) -> Outcome<bool> {
    let (context, len) = (lua.context, lua.length(table));
    let numbers = gather(context, len, |index| {
        lua.push_element(table, index);
        let number = (lua.kind(TOP) == Kind::Number).then(|| lua.number(TOP));
        lua.pop(1);
        number.filter(|number| !number.is_nan() && number.to_bits() != (-0_f64).to_bits())
    })?;
    let Some(mut numbers) = numbers else { return Ok(false) };
    merge_sort(context, &mut numbers, &mut Vec::new(), f64::total_cmp, |_| 1)?;
    for (index, number) in (1..).zip(numbers) {
        lua.push_number(number);
        lua.set_element(table, index);
        context.work(1)?;
    }
    Ok(true)
}

/// False if the list is left as it was.
fn sort_strings(lua: &mut Lua<'_>, table: Table) -> Outcome<bool> {
    let strings = gather(lua.context, lua.length(table), |index| Some((lua.element_bytes(table, index)?, index)))?;
    let Some(mut strings) = strings else { return Ok(false) };
    let weigh = |(text, _): &(&[u8], usize)| 1 + text.len() / BYTES_PER_STEP;
    merge_sort(lua.context, &mut strings, &mut Vec::new(), |left, right| left.0.cmp(right.0), weigh)?;
    let sources = strings.into_iter().map(|(_, index)| index).collect();
    rearrange(lua, table, sources).map(|()| true)
}

/// `None` if an element does not suit, or if memory is too short for the items and the room to merge them.
fn gather<T>(context: &Context, len: usize, mut item: impl FnMut(usize) -> Option<T>) -> Outcome<Option<Vec<T>>> {
    if context.used() + 2 * len * size_of::<T>() > context.limit.get() {
        return Ok(None);
    }
    let mut items = Vec::with_capacity(len);
    for index in 1..=len {
        let Some(item) = item(index) else { return Ok(None) };
        items.push(item);
        context.work(1)?;
    }
    Ok(Some(items))
}

/// An item's weight is the most steps that comparing it with another can take.
fn merge_sort<T: Copy>(
    context: &Context,
    items: &mut [T],
    spare: &mut Vec<T>,
    compare: impl Fn(&T, &T) -> Ordering + Copy,
    weigh: impl Fn(&T) -> usize + Copy,
) -> Outcome {
    let weight = items.iter().take(MAX_WEIGHT_AT_ONCE + 1).map(weigh).sum();
    if weight <= MAX_WEIGHT_AT_ONCE || items.len() == 1 {
        items.sort_unstable_by(compare);
        return context.work(weight);
    }
    let middle = items.len() / 2;
    merge_sort(context, &mut items[..middle], spare, compare, weigh)?;
    merge_sort(context, &mut items[middle..], spare, compare, weigh)?;
    spare.clear();
    spare.extend_from_slice(&items[..middle]);
    let (mut left, mut right) = (0, middle);
    while left < middle {
        let is_right = items.get(right).is_some_and(|item| compare(item, &spare[left]).is_lt());
        let item = if is_right { items[right] } else { spare[left] };
        items[left + right - middle] = item;
        (left, right) = (left + usize::from(!is_right), right + usize::from(is_right));
        context.work(weigh(&item))?;
    }
    Ok(())
}

/// Gives each index the element that was at its source. The moves form cycles, of which each is gone round once.
fn rearrange(lua: &mut Lua<'_>, table: Table, mut sources: Vec<usize>) -> Outcome {
    for start in 1..=sources.len() {
        lua.push_element(table, start);
        let mut index = start;
        loop {
            lua.context.work(1)?;
            let source = mem::replace(&mut sources[index - 1], index);
            if source == start {
                break;
            }
            lua.push_element(table, source);
            lua.set_element(table, index);
            index = source;
        }
        lua.set_element(table, index);
    }
    Ok(())
}
