//! What every call goes through: its arguments are counted, converted and waited for.

use std::fmt::Display;

use crate::eval::{Evaluated, Operand, Run};
use crate::value::{Demand, Outline, Stop, check_value, lazily};
use crate::{Diagnostic, Marks, Number, Span, Type, Value, budget};

pub(super) type Outcome = Result<Value, Stop>;
pub(super) type Body = fn(&Call) -> Outcome;

pub(super) fn text(text: impl AsRef<str>) -> Outcome {
    Ok(Value::text(text))
}

/// The values' own marks, without those of their elements.
pub(super) fn marks_of(values: &[Value]) -> Marks {
    Marks::all(values.iter().map(|value| value.marks().clone()))
}

/// The type of a parameter or a result. Only `Nullable` admits null.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Takes {
    Any,
    Nullable,
    Bool,
    Num,
    Text,
    Bools,
    Nums,
    Texts,
    TextSet,
    List,
    Set,
}

impl Takes {
    fn ty(self) -> Type {
        match self {
            Takes::Any | Takes::Nullable => Type::Dynamic,
            Takes::Bool => Type::Bool,
            Takes::Num => Type::Number,
            Takes::Text => Type::String,
            Takes::Bools => Type::list(Type::Bool),
            Takes::Nums => Type::list(Type::Number),
            Takes::Texts => Type::list(Type::String),
            Takes::TextSet => Type::set(Type::String),
            Takes::List => Type::list(Type::Dynamic),
            Takes::Set => Type::set(Type::Dynamic),
        }
    }
}

pub(crate) struct Function {
    pub name: &'static str,
    parameters: &'static [Takes],
    required: usize,
    variadic: bool,
    structural: bool,
    result: Takes,
    body: Body,
}

impl Function {
    pub(super) const fn new(name: &'static str, parameters: &'static [Takes], result: Takes, body: Body) -> Function {
        Function { name, parameters, required: parameters.len(), variadic: false, structural: false, result, body }
    }

    /// Only this many arguments must be given.
    pub(super) const fn requiring(self, required: usize) -> Function {
        Function { required, ..self }
    }

    /// The last parameter repeats, and this many arguments must be given.
    pub(super) const fn variadic(self, required: usize) -> Function {
        Function { variadic: true, required, ..self }
    }

    pub(super) const fn structural(self) -> Function {
        Function { structural: true, ..self }
    }

    pub fn call(&'static self, mut arguments: Vec<Operand>, expand_last: bool, run: &Run, span: &Span) -> Evaluated {
        let Some(last) = arguments.pop_if(|_| expand_last) else { return self.apply(arguments, run, span) };
        lazily(
            (arguments, last, run.clone(), span.clone()),
            move |(fixed, last, run, span), demand| {
                let list = demand.iterable(&last.known(demand, "an argument before `...`")?)?;
                if !list.has_items() {
                    return Err(last.error(format!("`...` needs a list, not {}", list.describe())).into());
                }
                let each = |item: &Value| Operand { value: item.clone().marked(list.marks()), span: last.span.clone() };
                let arguments = fixed.iter().cloned().chain(list.items().iter().map(each)).collect();
                Ok(self.apply(arguments, run, span)?.marked(list.marks()))
            },
            |(fixed, last, ..)| Ok(self.outline(fixed.iter().chain([last]))),
        )
    }

    fn takes(&self, at: usize) -> Takes {
        self.parameters[at.min(self.parameters.len() - 1)]
    }

    fn check_count(&self, given: usize) -> Result<(), Diagnostic> {
        let (least, most) = (self.required, self.parameters.len());
        if given >= least && (self.variadic || given <= most) {
            return Ok(());
        }
        let wanted = match self.variadic {
            true => format!("at least {least}"),
            false if least == most => least.to_string(),
            false => format!("{least} to {most}"),
        };
        let plural = if wanted.ends_with(" 1") || wanted == "1" { "" } else { "s" };
        Err(Diagnostic::error(format!("`{}` takes {wanted} argument{plural}, not {given}", self.name)))
    }

    fn apply(&'static self, mut arguments: Vec<Operand>, run: &Run, span: &Span) -> Evaluated {
        self.check_count(arguments.len()).map_err(|error| error.at(span))?;
        for (at, argument) in arguments.iter_mut().enumerate() {
            self.refuse_null(at, argument)?;
            argument.value = argument.value.convert_at(&self.takes(at).ty(), &argument.span).map_err(|error| {
                let error = argument.error(format!("invalid argument to `{}`: {}", self.name, error.located()));
                error.having_read(&argument.value.deep_marks().sources)
            })?;
        }
        lazily(
            (arguments, run.clone(), span.clone()),
            move |(arguments, run, span), demand| {
                self.run(arguments, run, demand)
                    .map_err(|stop| stop.map(|error| error.at(span).having_read(&deep_marks(arguments).sources)))
            },
            |(arguments, ..)| Ok(self.outline(arguments.iter())),
        )
    }

    fn refuse_null(&self, at: usize, argument: &Operand) -> Result<(), Diagnostic> {
        if argument.value.is_null() && self.takes(at) != Takes::Nullable {
            return Err(argument.error(format!("this argument to `{}` can't be null", self.name)));
        }
        Ok(())
    }

    fn run(&'static self, arguments: &[Operand], run: &Run, demand: Demand) -> Outcome {
        let mut call = Call { function: self, arguments: arguments.to_vec(), run, demand };
        if self.structural {
            let size = |value: &Value| value.as_str().map_or(value.len() * budget::VALUE, str::len);
            budget::visited(call.values().map(size).sum());
            return Ok(check_value((self.body)(&call)?)?);
        }
        for at in 0..arguments.len() {
            call.arguments[at].value = call.whole(at)?;
            budget::visited(call.value(at).size().memory());
        }
        Ok(check_value((self.body)(&call)?)?.marked(&deep_marks(&call.arguments)))
    }

    fn outline<'a>(&self, arguments: impl Iterator<Item = &'a Operand>) -> Outline {
        let exact = self.structural && self.result != Takes::Text;
        let marks = arguments.map(|argument| if exact { argument.value.reach() } else { argument.value.deep_marks() });
        let outline = Outline::of(self.result.ty()).marked(marks);
        if self.result == Takes::Nullable { outline } else { outline.never_null() }
    }
}

fn deep_marks(arguments: &[Operand]) -> Marks {
    Marks::all(arguments.iter().map(|argument| argument.value.deep_marks()))
}

pub(super) struct Call<'a> {
    function: &'static Function,
    arguments: Vec<Operand>,
    pub run: &'a Run,
    pub demand: Demand,
}

impl Call<'_> {
    pub fn count(&self) -> usize {
        self.arguments.len()
    }

    /// An argument as it stands. In a structural function it may be unknown.
    pub fn value(&self, at: usize) -> &Value {
        &self.arguments[at].value
    }

    pub fn span(&self, at: usize) -> &Span {
        &self.arguments[at].span
    }

    pub fn values(&self) -> impl Iterator<Item = &Value> {
        self.arguments.iter().map(|argument| &argument.value)
    }

    /// An argument, known well enough to take its elements in order.
    pub fn known(&self, at: usize) -> Outcome {
        self.checked(at, self.demand.iterable(self.value(at))?)
    }

    pub fn whole(&self, at: usize) -> Outcome {
        self.checked(at, self.demand.deep(self.value(at))?)
    }

    fn checked(&self, at: usize, value: Value) -> Outcome {
        let argument = Operand { value, span: self.arguments[at].span.clone() };
        self.function.refuse_null(at, &argument)?;
        Ok(argument.value)
    }

    pub fn text(&self, at: usize) -> &str {
        self.value(at).as_str().unwrap_or_default()
    }

    pub fn number(&self, at: usize) -> Number {
        self.value(at).as_number().cloned().unwrap_or(0.into())
    }

    pub fn integer(&self, at: usize) -> Result<i64, Stop> {
        self.known(at)?.as_i64().ok_or_else(|| self.invalid(at, "a whole number that fits 64 bits is required"))
    }

    pub fn natural(&self, at: usize) -> Result<usize, Stop> {
        usize::try_from(self.integer(at)?).map_err(|_| self.invalid(at, "it can't be negative"))
    }

    /// The strings of a list that an argument is or holds.
    pub fn texts<'v>(&self, at: usize, list: &'v Value) -> Result<Vec<&'v str>, Stop> {
        let texts = list.items().iter().map(Value::as_str).collect::<Option<_>>();
        texts.filter(|_| !list.is_null()).ok_or_else(|| self.invalid(at, "it can't hold null"))
    }

    /// Puts off a function whose result differs each time, so that a plan shows it as unknown.
    pub fn at_apply(&self) -> Result<(), Stop> {
        if self.demand.force { Ok(()) } else { Err(Stop::Waiting) }
    }

    pub fn marks(&self) -> Marks {
        deep_marks(&self.arguments)
    }

    /// A fault in an argument. `problem` must tell nothing of any value.
    pub fn invalid(&self, at: usize, problem: impl Display) -> Stop {
        self.arguments[at].error(format!("invalid argument to `{}`: {problem}", self.function.name)).into()
    }

    pub fn wrong_type(&self, at: usize, wanted: &str, given: &Value) -> Stop {
        self.invalid(at, format_args!("{wanted} is required, not {}", given.describe()))
    }

    /// A fault whose description may quote the arguments, and so is withheld if any is sensitive.
    pub fn quoting(&self, at: usize, problem: impl Display) -> Stop {
        // A structural function may have resolved an argument into something sensitive.
        let secret = |value: &Value| self.demand.deep(value).unwrap_or_else(|_| value.clone()).deep_marks().sensitive;
        match self.values().any(secret) {
            true => self.invalid(at, "the reason is withheld, since it could show a sensitive value"),
            false => self.invalid(at, problem),
        }
    }
}
