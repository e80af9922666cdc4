/* Line breaks end statements, except inside ( ) and [ ], and before a rule's `=>`. */
%option reentrant bison-bridge bison-locations extra-type="Parser *"
%option noyywrap nounput noinput noyyalloc noyyrealloc noyyfree nodefault never-interactive warn 8bit

%top{
#include "frontend/parser/parse.h"
#include "grammar.h"
}

%{
#include <stdlib.h>

static Position advance(Position *next, const char *text, int length) {
  Position token = *next;
  token.length = length;
  next->offset += length;
  for (int i = 0; i < length; i++)
    next->column += (text[i] & 0xc0) != 0x80;
  return token;
}

static void start_line(Position *next) {
  next->line++;
  next->column = 1;
}

static unsigned code_point(const char *utf8, int length) {
  unsigned code = (unsigned)utf8[0] & 0x7fU >> length;
  for (int i = 1; i < length; i++)
    code = code << 6 | ((unsigned)utf8[i] & 0x3f);
  return code;
}

#define YY_USER_ACTION *yylloc = advance(&yyextra->next, yytext, (int)yyleng);
#define REFUSE(...) return fail_at(yyextra->context, *yylloc, __VA_ARGS__), YYerror
#define NAMED(token, start, length) \
  return yylval->name = (Name){arena_copy(yyextra->context->arena, start, (size_t)(length)), *yylloc}, token
%}

BREAK    \r\n|\n|\r
WORD     [A-Za-z_][A-Za-z0-9_]*
DIGITS   [0-9]+
EXPONENT [eE][-+]?{DIGITS}
NUMBER   ({DIGITS}\.?[0-9]*|\.{DIGITS}){EXPONENT}?

%%

[ \t\f]+                |
#[^\r\n]*               {}
  /* Not {BREAK}: if both sides of a `/` vary in length, flex keeps a buffer that any long token overflows. */
\r\n/[ \t]*"=>"         { start_line(&yyextra->next); }
[\r\n]/[ \t]*"=>"       { start_line(&yyextra->next); }
{BREAK}                 { start_line(&yyextra->next); if (!yyextra->open_brackets) return NEWLINE; }

"graph"                 { NAMED(GRAPH, yytext, yyleng); }
"func"                  { NAMED(FUNC, yytext, yyleng); }
"recipe"                { NAMED(RECIPE, yytext, yyleng); }
"gradient"              { NAMED(GRADIENT, yytext, yyleng); }
"rule"                  { NAMED(RULE, yytext, yyleng); }
"if"                    { NAMED(IF, yytext, yyleng); }
"return"                { return RETURN; }
{WORD}(\.[A-Za-z0-9_]+)* {
                          if (yyleng > MAX_NAME_BYTES) REFUSE("a name has at most %d bytes", MAX_NAME_BYTES);
                          NAMED(NAME, yytext, yyleng);
                        }
\"[^"\r\n]*\"           { NAMED(STRING, yytext + 1, yyleng - 2); }
{DIGITS}                { yylval->number = strtod(yytext, NULL); return yylval->number < 0x1p53 ? INTEGER : NUMBER; }
{NUMBER}                { yylval->number = strtod(yytext, NULL); return NUMBER; }
{NUMBER}{WORD}          { REFUSE("'%.40s' is neither a number nor a name", yytext); }

"<="                    { return LESS_EQUAL; }
">="                    { return GREATER_EQUAL; }
"=="                    { return EQUAL; }
"!="                    { return NOT_EQUAL; }
"=>"                    { return ARROW; }
"**"|"^"                { REFUSE("write a power as pow(x, n)"); }
"@"                     { REFUSE("write a matrix product as matmul(a, b)"); }
[([]                    {
                          if (++yyextra->open_brackets > MAX_NESTING)
                            REFUSE("brackets are nested more than %d deep", MAX_NESTING);
                          return *yytext;
                        }
[)\]]                   { yyextra->open_brackets -= yyextra->open_brackets > 0; return *yytext; }
[-+*/<>=,:{}]           { return *yytext; }

\xe2\x80[\x98-\x9f]     { REFUSE("a smart quote; the IR is plain ASCII outside comments"); }
[\xc2-\xf4][\x80-\xbf]{1,3} { REFUSE("unexpected U+%04X; the IR is plain ASCII outside comments", code_point(yytext, yyleng)); }
[!-~]                   { REFUSE("unexpected '%s'", yytext); }
.                       { REFUSE("unexpected byte 0x%02x", (unsigned char)*yytext); }
<<EOF>>                 { *yylloc = advance(&yyextra->next, "", 0); return YYEOF; }

%%
void *yyalloc(size_t bytes, yyscan_t scanner) { return arena_allocate(yyget_extra(scanner)->context->arena, bytes); }

/* Only a stack of sources, or one that is read in pieces, would grow. */
void *yyrealloc(void *old, size_t bytes, yyscan_t scanner) {
  (void)old, (void)bytes, (void)scanner;
  abort();
}

void yyfree(void *memory, yyscan_t scanner) { (void)memory, (void)scanner; }
