/* One grammar for models, the library and rewrite rules. Only `return` is reserved. */
%require "3.6"
%define api.pure full
%define api.location.type {Position}
%define parse.error custom
%define parse.lac full
%locations
%param {void *scanner}
%parse-param {Parser *parser}
%expect 0

%code requires {
#include "frontend/parser/parse.h"
}

%code {
#include "lexer.h"

#define YYLLOC_DEFAULT(result, parts, count) \
  ((result) = (count) ? position_span(YYRHSLOC(parts, 1), YYRHSLOC(parts, count)) : YYRHSLOC(parts, 0))
#define APPEND(result, list, ...) ((result) = (list), PUSH(parser->context->arena, result, __VA_ARGS__))
#define CHECK(success) if (!(success)) YYABORT
#define EXPRESSION(result, ...) CHECK((result) = parser_expression(parser, (Expr){__VA_ARGS__}))
#define OPERATOR(result, op, symbol, first, second) CHECK((result) = parser_operator(parser, op, symbol, first, second))

static void yyerror(const Position *where, void *scanner, Parser *parser, const char *message);
}

%union {
  double number;
  Name name;
  NameList names;
  Expr *expr;
  Argument argument;
  ArgumentList arguments;
  Parameter parameter;
  ParameterList parameters;
  StatementList statements;
  Definition definition;
  DefinitionKind kind;
}

%token <name> NAME "a name" STRING "a string" GRAPH "'graph'" FUNC "'func'" RECIPE "'recipe'"
%token <name> GRADIENT "'gradient'" RULE "'rule'" IF "'if'"
%token <number> INTEGER "a whole number" NUMBER "a number"
%token RETURN "'return'" NEWLINE "the end of the line" ARROW "'=>'"
%token LESS_EQUAL "'<='" GREATER_EQUAL "'>='" EQUAL "'=='" NOT_EQUAL "'!='"
%token YYEOF 0 "the end of the file"

%type <name> name reason
%type <names> names
%type <expr> expr call list
%type <argument> argument
%type <arguments> arguments some_arguments exprs guards
%type <parameter> input parameter
%type <parameters> inputs some_inputs parameters some_parameters
%type <statements> statements
%type <definition> block body
%type <kind> function

%nonassoc '<' '>' LESS_EQUAL GREATER_EQUAL EQUAL NOT_EQUAL
%left '+' '-'
%left '*' '/'
%precedence UNARY

%%

file: line | file NEWLINE line

line
  : %empty
  | GRAPH name '(' inputs ')' block {
      $6.kind = DEFINITION_GRAPH, $6.name = $2, $6.parameters = $4;
      CHECK(parser_define(parser, $6));
    }
  | function name '(' parameters ')' body {
      $6.kind = $1, $6.name = $2, $6.parameters = $4;
      CHECK(parser_define(parser, $6));
    }
  | RULE name reason ':' breaks expr guards ARROW expr {
      PUSH(parser->context->arena, parser->module->rules, (Rule){$2, $6, $7, $9, $3.text, parser->module});
    }

reason
  : %empty { $$ = (Name){0}; }
  | STRING

function
  : FUNC     { $$ = DEFINITION_FUNC; }
  | RECIPE   { $$ = DEFINITION_RECIPE; }
  | GRADIENT { $$ = DEFINITION_GRADIENT; }

guards
  : %empty   { $$ = (ArgumentList){0}; }
  | IF exprs { $$ = $2; }

body
  : block
  | '=' exprs comma { $$ = (Definition){.results = $2}; }

block
  : breaks '{' statements RETURN exprs comma breaks '}' { $$ = (Definition){.statements = $3, .results = $5}; }
  | breaks '{' statements '}'                           { $$ = (Definition){.statements = $3}; }
  | breaks '{' statements call '}' {
      $$ = (Definition){0};
      APPEND($$.statements, $3, (Statement){.value = $4});
    }

statements
  : %empty                                  { $$ = (StatementList){0}; }
  | statements NEWLINE
  | statements names comma '=' expr NEWLINE { APPEND($$, $1, (Statement){$2, $5}); }
  | statements call NEWLINE                 { APPEND($$, $1, (Statement){.value = $2}); }

names
  : name           { APPEND($$, (NameList){0}, $1); }
  | names ',' name { APPEND($$, $1, $3); }

inputs
  : %empty { $$ = (ParameterList){0}; }
  | some_inputs comma
some_inputs
  : input                 { APPEND($$, (ParameterList){0}, $1); }
  | some_inputs ',' input { APPEND($$, $1, $3); }
input
  : name ':' name list      { $$ = (Parameter){.name = $1, .dtype = $3, .shape = $4}; }
  | name name ':' name list { $$ = (Parameter){.qualifier = $1, .name = $2, .dtype = $4, .shape = $5}; }

parameters
  : %empty { $$ = (ParameterList){0}; }
  | some_parameters comma
some_parameters
  : parameter                     { APPEND($$, (ParameterList){0}, $1); }
  | some_parameters ',' parameter { APPEND($$, $1, $3); }
parameter
  : name          { $$ = (Parameter){.name = $1}; }
  | name '=' expr { $$ = (Parameter){.name = $1, .fallback = $3}; }

arguments
  : %empty { $$ = (ArgumentList){0}; }
  | some_arguments comma
some_arguments
  : argument                    { APPEND($$, (ArgumentList){0}, $1); }
  | some_arguments ',' argument { APPEND($$, $1, $3); }
argument
  : expr          { $$ = (Argument){.value = $1}; }
  | name '=' expr { $$ = (Argument){$1, $3}; }

exprs
  : expr           { APPEND($$, (ArgumentList){0}, (Argument){.value = $1}); }
  | exprs ',' expr { APPEND($$, $1, (Argument){.value = $3}); }

expr
  : INTEGER                 { EXPRESSION($$, .kind = EXPR_INTEGER, .number = $1, .where = @$); }
  | NUMBER                  { EXPRESSION($$, .kind = EXPR_NUMBER, .number = $1, .where = @$); }
  | STRING                  { EXPRESSION($$, .kind = EXPR_STRING, .name = $1, .where = @$); }
  | name                    { EXPRESSION($$, .kind = EXPR_NAME, .name = $1, .where = @$); }
  | call
  | list
  | '(' expr ')'            { $$ = $2; $$->where = @$; }
  | '+' expr %prec UNARY    { $$ = $2; }
  | '-' expr %prec UNARY    { OPERATOR($$, OP_NEG, @1, $2, NULL); }
  | expr '+' expr           { OPERATOR($$, OP_ADD, @2, $1, $3); }
  | expr '-' expr           { OPERATOR($$, OP_SUB, @2, $1, $3); }
  | expr '*' expr           { OPERATOR($$, OP_MUL, @2, $1, $3); }
  | expr '/' expr           { OPERATOR($$, OP_DIV, @2, $1, $3); }
  | expr '<' expr           { OPERATOR($$, OP_LT, @2, $1, $3); }
  | expr '>' expr           { OPERATOR($$, OP_GT, @2, $1, $3); }
  | expr LESS_EQUAL expr    { OPERATOR($$, OP_LE, @2, $1, $3); }
  | expr GREATER_EQUAL expr { OPERATOR($$, OP_GE, @2, $1, $3); }
  | expr EQUAL expr         { OPERATOR($$, OP_EQ, @2, $1, $3); }
  | expr NOT_EQUAL expr     { OPERATOR($$, OP_NE, @2, $1, $3); }

call: name '(' arguments ')' { EXPRESSION($$, .kind = EXPR_CALL, .name = $1, .arguments = $3, .where = @$); }

list
  : '[' ']'             { EXPRESSION($$, .kind = EXPR_LIST, .where = @$); }
  | '[' exprs comma ']' { EXPRESSION($$, .kind = EXPR_LIST, .arguments = $2, .where = @$); }

name: NAME | GRAPH | FUNC | RECIPE | GRADIENT | RULE | IF
comma: %empty | ','
breaks: %empty | breaks NEWLINE

%%

/* Only a stack overflow comes here. */
static void yyerror(const Position *where, void *scanner, Parser *parser, const char *message) {
  (void)scanner, (void)message;
  fail_at(parser->context, *where, "expressions are nested more than %d deep", MAX_NESTING);
}

/* Lists what could follow, with whole families of tokens under one word. */
static int yyreport_syntax_error(const yypcontext_t *state, void *scanner, Parser *parser) {
  (void)scanner;
  yysymbol_kind_t tokens[YYNTOKENS];
  bool fits[YYNTOKENS] = {0};
  int count = yypcontext_expected_tokens(state, tokens, YYNTOKENS);
  for (int i = 0; i < count; i++)
    fits[tokens[i]] = true;
  Text expected = text_new(parser->context->arena);
  bool operand = fits[YYSYMBOL_NUMBER], infix = fits[YYSYMBOL_EQUAL];
  if (operand || infix)
    text_join(&expected, " or ", operand ? "an expression" : "an operator");
  for (int i = 0; i < count && !operand; i++) {
    const char *name = yysymbol_name(tokens[i]);
    bool keyword = tokens[i] >= YYSYMBOL_GRAPH && tokens[i] <= YYSYMBOL_IF;
    bool implied = (keyword && fits[YYSYMBOL_NAME]) || (infix && *name == '\'' && strpbrk(name, "+-*/<>!(")) ||
                   tokens[i] == YYSYMBOL_EQUAL || (tokens[i] == YYSYMBOL_YYEOF && fits[YYSYMBOL_NEWLINE]);
    if (!implied)
      text_join(&expected, " or ", name);
  }
  fail_at(parser->context, *yypcontext_location(state), "expected %s, not %s", expected.data,
          yysymbol_name(yypcontext_token(state)));
  return 0;
}
