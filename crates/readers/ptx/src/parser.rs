//! Finds the functions, variables, labels and instructions of one PTX text.

use crate::lexer::{Lexer, Token, unescape};
use crate::*;
use rustc_hash::FxHashMap;

/// The limit on nested braces in functions and initialisers. nvcc nests three deep.
const MAX_NESTING: usize = 64;
const MAX_VARIABLE_BYTES: u64 = 1 << 36;

struct Parser<'a> {
    lexer: Lexer<'a>,
    module: &'a mut Module,
    unit: Unit,
}

/// Adds the text's functions and variables to `module`, as its next unit.
pub(crate) fn parse(text: &str, module: &mut Module) -> Result<Unit, Error> {
    let mut parser = Parser { lexer: Lexer::new(text, 0), module, unit: Unit::default() };
    while parser.lexer.token != Token::End {
        parser.top_level()?;
    }
    Ok(parser.unit)
}

fn space_named(name: &str) -> Option<Space> {
    Some(match name {
        "global" => Space::Global,
        "const" => Space::Const,
        "shared" => Space::Shared,
        "local" => Space::Local,
        "param" => Space::Param,
        _ => return None,
    })
}

/// The directives, besides state spaces, with which an item of a file begins.
const TOP_LEVEL: [&str; 12] = [
    "extern",
    "visible",
    "weak",
    "common",
    "version",
    "address_size",
    "target",
    "file",
    "section",
    "alias",
    "entry",
    "func",
];

impl Parser<'_> {
    fn top_level(&mut self) -> Result<(), Error> {
        let is_extern = self.lexer.eat_token(Token::Directive("extern"));
        let linkage = match self.lexer.token {
            Token::Directive("visible") => Linkage::Visible,
            Token::Directive("weak" | "common") => Linkage::Weak,
            _ => Linkage::Internal,
        };
        if linkage != Linkage::Internal {
            self.lexer.advance();
        }
        let Token::Directive(directive) = self.lexer.token else { return Err(self.lexer.unexpected("a directive")) };
        self.lexer.advance();
        match directive {
            "version" => drop(self.lexer.literal()?),
            "address_size" if self.lexer.integer()? == 64 => {}
            "address_size" => return Err(self.lexer.error("warpstep runs only code with 64-bit addresses")),
            "target" => {
                let arch = self.lexer.word()?.trim_matches(|character: char| !character.is_ascii_digit());
                self.unit.arch = arch.parse().map_err(|_| self.lexer.error("unknown target"))?;
                while self.lexer.eat(b',') {
                    self.unit.is_debug_build |= self.lexer.word()? == "debug";
                }
            }
            "file" => self.file()?,
            "pragma" => drop(self.lexer.skip_through(b';')?),
            "section" => {
                let Token::Directive(name) = self.lexer.advance() else { return Err(self.lexer.error("no section")) };
                self.lexer.expect(b'{')?;
                self.unit.sections.push((name.into(), self.lexer.start));
                self.lexer.skip_through(b'}')?;
            }
            "alias" => {
                let alias = self.lexer.word()?;
                self.lexer.expect(b',')?;
                let target = self.lexer.word()?;
                let definition = *self.unit.symbols.get(target).ok_or_else(|| self.lexer.error("undefined alias"))?;
                self.unit.symbols.insert(alias.into(), definition);
                self.lexer.expect(b';')?;
            }
            "entry" | "func" => self.function(directive == "entry", linkage)?,
            _ => {
                // Whatever an unknown item declares stays undefined, which stops only the code that uses it.
                let Some(space) = space_named(directive) else { return self.skip_item() };
                for variable in self.variables(space)? {
                    if !is_extern || (space == Space::Shared && variable.size == 0) {
                        self.define_variable(variable, linkage);
                    }
                }
            }
        }
        Ok(())
    }

    /// Skips to the end of a statement or a block in braces, or to a directive that only begins an item.
    fn skip_item(&mut self) -> Result<(), Error> {
        let mut depth = 0;
        loop {
            match self.lexer.token {
                Token::End if depth > 0 => return Err(self.lexer.unexpected("`}`")),
                Token::End => return Ok(()),
                Token::Directive(next) if depth == 0 && TOP_LEVEL.contains(&next) => return Ok(()),
                Token::Punctuation(b'{') => depth += 1,
                Token::Punctuation(b'}') => depth -= 1,
                _ => {}
            }
            if matches!(self.lexer.advance(), Token::Punctuation(b';' | b'}')) && depth <= 0 {
                self.lexer.eat(b';');
                return Ok(());
            }
        }
    }

    fn file(&mut self) -> Result<(), Error> {
        let number = self.lexer.small_integer()?;
        let Token::Text(path) = self.lexer.advance() else { return Err(self.lexer.error("expected a file name")) };
        self.unit.files.insert(number, unescape(path));
        while self.lexer.eat(b',') {
            self.lexer.integer()?;
        }
        Ok(())
    }

    fn define_variable(&mut self, variable: Variable, linkage: Linkage) -> usize {
        let index = self.module.variables.len();
        self.unit.symbols.entry(variable.name.clone()).or_insert((linkage, Symbol::Variable(index)));
        self.module.variables.push(variable);
        index
    }

    /// Reads the variables of one declaration, through its semicolon.
    fn variables(&mut self, space: Space) -> Result<Vec<Variable>, Error> {
        let prototype = variable_type(&mut self.lexer, space, self.module.units.len())?;
        self.lexer.list(b';', |lexer| named_variable(lexer, prototype.clone()))
    }

    fn parameters(&mut self) -> Result<Vec<Variable>, Error> {
        if !self.lexer.eat(b'(') {
            return Ok(Vec::new());
        }
        let unit = self.module.units.len();
        self.lexer.list(b')', |lexer| {
            if !lexer.eat_token(Token::Directive("param")) {
                return Err(lexer.unexpected("`.param`"));
            }
            let prototype = variable_type(lexer, Space::Param, unit)?;
            named_variable(lexer, prototype)
        })
    }

    fn function(&mut self, is_kernel: bool, linkage: Linkage) -> Result<(), Error> {
        let last = self.module.functions.last();
        let mut function = Function {
            is_kernel,
            unit: self.module.units.len(),
            first_instruction: last.map_or(0, |last| last.first_instruction + last.instructions.len() as u32),
            results: self.parameters()?,
            name: self.lexer.word()?.into(),
            parameters: self.parameters()?,
            parent_scopes: vec![0],
            ..Function::default()
        };
        while let Token::Directive(directive) = self.lexer.token {
            match directive {
                "maxntid" | "reqntid" | "minnctapersm" | "maxnctapersm" | "maxnreg" | "noreturn" | "maxclusterrank"
                | "reqnctapercluster" | "explicitcluster" => self.lexer.advance(),
                "blocksareclusters" | "abi_preserve" | "abi_preserve_control" => self.lexer.advance(),
                "pragma" => {
                    self.lexer.skip_through(b';')?;
                    continue;
                }
                // After a declaration without a semicolon, this begins the next item.
                _ if TOP_LEVEL.contains(&directive) || space_named(directive).is_some() => break,
                _ => {
                    function.unknown_directive = Some(directive.into());
                    self.lexer.advance()
                }
            };
            let mut numbers = Vec::new();
            while let Token::Number(_) = self.lexer.token {
                numbers.push(self.lexer.integer()?);
                self.lexer.eat(b',');
            }
            let extent = Some([0, 1, 2].map(|axis| numbers.get(axis).map_or(1, |&count| count as u32)));
            if directive.ends_with("ntid") {
                function.max_threads = Some(numbers.into_iter().fold(1, u64::saturating_mul));
            }
            match directive {
                "reqntid" => function.required_block = extent,
                "reqnctapercluster" => function.cluster = extent,
                "blocksareclusters" => function.blocks_are_clusters = true,
                _ => {}
            }
        }
        if !self.lexer.eat(b'{') {
            // This only declares the function.
            self.lexer.eat(b';');
            return Ok(());
        }
        self.body(&mut function)?;
        self.unit.symbols.insert(function.name.clone(), (linkage, Symbol::Function(self.module.functions.len())));
        self.module.functions.push(function);
        Ok(())
    }

    fn body(&mut self, function: &mut Function) -> Result<(), Error> {
        let mut open_scopes = vec![0];
        let mut latest_locations = FxHashMap::default();
        while let Some(&scope) = open_scopes.last() {
            let start = self.lexer.start;
            match self.lexer.advance() {
                Token::Punctuation(b'{') if open_scopes.len() < MAX_NESTING => {
                    open_scopes.push(function.parent_scopes.len() as Scope);
                    function.parent_scopes.push(scope);
                }
                Token::Punctuation(b'{') => {
                    return Err(self.lexer.error(format!("more than {MAX_NESTING} nested braces")));
                }
                Token::Punctuation(b'}') => drop(open_scopes.pop()),
                Token::Punctuation(b';') => {}
                Token::Directive("loc") => self.location(function, &mut latest_locations)?,
                Token::Directive("pragma") => drop(self.lexer.skip_through(b';')?),
                Token::Directive(directive) => self.declaration(function, scope, directive)?,
                Token::Word(name) if self.lexer.eat(b':') => self.label(function, scope, name)?,
                Token::Word(_) | Token::Punctuation(b'@') => {
                    let text = start as u32..self.lexer.skip_through(b';')? as u32;
                    let location = function.locations.len().checked_sub(1).map(|index| index as u32);
                    function.instructions.push(InstructionSpan { text, scope, location });
                }
                _ => return Err(self.lexer.error(format!("the body of {} is cut short or damaged", function.name))),
            }
        }
        Ok(())
    }

    fn label(&mut self, function: &mut Function, scope: Scope, name: &str) -> Result<(), Error> {
        match self.lexer.token {
            Token::Directive("callprototype" | "calltargets") => drop(self.lexer.skip_through(b';')?),
            Token::Directive("branchtargets") => {
                self.lexer.advance();
                let what =
                    DeclarationKind::BranchTargets(self.lexer.list(b';', |lexer| lexer.word().map(String::from))?);
                function.declarations.push(Declaration { scope, name: name.into(), kind: what });
            }
            _ => {
                function.label_numbers.entry(name.into()).or_default().push(function.labels.len() as u32);
                function.labels.push(Label { scope, instruction: function.instructions.len() as u32 });
            }
        }
        Ok(())
    }

    fn declaration(&mut self, function: &mut Function, scope: Scope, directive: &str) -> Result<(), Error> {
        if directive == "reg" {
            let length =
                [("v2", 2), ("v4", 4)].into_iter().find(|&(name, _)| self.lexer.eat_token(Token::Directive(name)));
            let scalar = match self.lexer.token {
                Token::Directive(name) => Scalar::named(name),
                _ => None,
            };
            let scalar = scalar.ok_or_else(|| self.lexer.unexpected("a scalar register type"))?;
            self.lexer.advance();
            if let Some((_, length)) = length {
                for name in self.lexer.list(b';', |lexer| lexer.word().map(String::from))? {
                    let elements: Vec<_> = "xyzw".chars().take(length).map(|axis| format!("{name}.{axis}")).collect();
                    let kind = || DeclarationKind::Register { scalar, count: None };
                    let declare = |element: &String| Declaration { scope, name: element.clone(), kind: kind() };
                    function.declarations.extend(elements.iter().map(declare));
                    function.declarations.push(Declaration { scope, name, kind: DeclarationKind::Vector(elements) });
                }
                return Ok(());
            }
            function.declarations.extend(self.lexer.list(b';', |lexer| {
                let name = lexer.word()?.into();
                let mut count = None;
                if lexer.eat(b'<') {
                    count = Some(lexer.small_integer()?);
                    lexer.expect(b'>')?;
                }
                Ok(Declaration { scope, name, kind: DeclarationKind::Register { scalar, count } })
            })?);
            return Ok(());
        }
        let Some(space) = space_named(directive) else {
            function.unknown_directive = Some(directive.into());
            return self.lexer.skip_through(b';').map(drop);
        };
        for variable in self.variables(space)? {
            let name = variable.name.clone();
            let what = match space {
                Space::Local | Space::Param => DeclarationKind::InFrame(variable),
                _ => DeclarationKind::InModule(self.define_variable(variable, Linkage::Internal)),
            };
            function.declarations.push(Declaration { scope, name, kind: what });
        }
        Ok(())
    }

    fn position(&mut self) -> Result<[u32; 3], Error> {
        Ok([self.lexer.small_integer()?, self.lexer.small_integer()?, self.lexer.small_integer()?])
    }

    /// `inlined_at` names only a position. The latest `.loc` there tells what that call was itself inlined into.
    fn location(&mut self, function: &mut Function, latest: &mut FxHashMap<[u32; 3], u32>) -> Result<(), Error> {
        let mut add = |[file, line, column]: [u32; 3], inlined| {
            function.locations.push(SourceLocation { file, line, column, inlined });
            function.locations.len() as u32 - 1
        };
        let position = self.position()?;
        let mut inlined = None;
        if self.lexer.eat(b',') {
            self.lexer.word()?;
            let label = match self.lexer.advance() {
                Token::Word(label) | Token::Directive(label) => label,
                _ => return Err(self.lexer.error("expected the label of a function's name")),
            };
            let name = (label.into(), self.lexer.offset()?);
            self.lexer.expect(b',')?;
            self.lexer.word()?;
            let call = self.position()?;
            inlined = Some(Inlined { name, at: *latest.entry(call).or_insert_with(|| add(call, None)) });
        }
        latest.insert(position, add(position, inlined));
        Ok(())
    }
}

/// Reads the directives between a state space and a name, as a nameless variable of one element or vector.
fn variable_type(lexer: &mut Lexer<'_>, space: Space, unit: usize) -> Result<Variable, Error> {
    let mut element = None;
    let mut align = None;
    let mut lanes = 1;
    let mut is_managed = false;
    let mut is_pointer = false;
    while let Token::Directive(directive) = lexer.token {
        lexer.advance();
        match directive {
            // After `.ptr`, the directives describe what is pointed to.
            "align" if is_pointer => drop(lexer.integer()?),
            "align" => align = Some(u64::from(lexer.small_integer()?)),
            "ptr" => is_pointer = true,
            "global" | "const" | "shared" | "local" => {}
            "v2" => lanes = 2,
            "v4" => lanes = 4,
            "attribute" => {
                lexer.expect(b'(')?;
                is_managed = lexer.token == Token::Directive("managed");
                lexer.skip_through(b')')?;
            }
            "texref" | "surfref" | "samplerref" => element = Scalar::named("u64"),
            _ => element = Some(Scalar::named(directive).ok_or_else(|| lexer.error(format!("no type .{directive}")))?),
        }
    }
    let element = element.ok_or_else(|| lexer.unexpected("a type"))?;
    let size = u64::from(element.size) * lanes;
    let align = align.unwrap_or(size);
    if !align.is_power_of_two() {
        return Err(lexer.error("an alignment must be a power of two"));
    }
    Ok(Variable { name: String::new(), unit, space, element, size, align, is_managed, initial: Vec::new() })
}

fn named_variable(lexer: &mut Lexer<'_>, mut variable: Variable) -> Result<Variable, Error> {
    variable.name = lexer.word()?.into();
    while lexer.eat(b'[') {
        let count = if lexer.token == Token::Punctuation(b']') { 0 } else { lexer.integer()? };
        variable.size = variable.size.saturating_mul(count);
        lexer.expect(b']')?;
    }
    if lexer.eat(b'=') {
        initialiser(lexer, &mut variable.initial, 0)?;
    }
    variable.size = variable.size.max(variable.initial.len() as u64 * u64::from(variable.element.size));
    if variable.size > MAX_VARIABLE_BYTES {
        return Err(lexer.error(format!("{} is larger than {} GiB", variable.name, MAX_VARIABLE_BYTES >> 30)));
    }
    Ok(variable)
}

fn initialiser(lexer: &mut Lexer<'_>, elements: &mut Vec<Initialiser>, depth: usize) -> Result<(), Error> {
    if depth < MAX_NESTING && lexer.eat(b'{') {
        return lexer.list(b'}', |lexer| initialiser(lexer, elements, depth + 1)).map(drop);
    }
    if let Token::Word(_) = lexer.token {
        elements.push(address(lexer, 0)?);
        return Ok(());
    }
    let element = match lexer.literal()? {
        // `0xFF00(symbol)` picks one byte of an address, for pointers inside packed structs.
        Literal::Integer(mask) if mask != 0 && lexer.eat(b'(') => {
            let byte = address(lexer, mask.trailing_zeros() as u8)?;
            lexer.expect(b')')?;
            byte
        }
        literal => Initialiser::Literal(literal),
    };
    elements.push(element);
    Ok(())
}

fn address(lexer: &mut Lexer<'_>, shift: u8) -> Result<Initialiser, Error> {
    let mut symbol = lexer.word()?;
    if symbol == "generic" && lexer.eat(b'(') {
        symbol = lexer.word()?;
        lexer.expect(b')')?;
    }
    Ok(Initialiser::Address { symbol: symbol.into(), offset: lexer.offset()?, shift })
}
