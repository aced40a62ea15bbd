/** What the console adds to the style sheet of the timeline. `--c` is the colour of the thing at hand. */
export const CONSOLE_STYLE = `
body{display:block;max-width:none;padding:0}
#app{height:100dvh;display:grid;grid-template:48px minmax(0,1fr)/264px minmax(0,1fr)}
a{color:inherit;text-decoration:none}code,.code{font:500 12.5px var(--mono)}
:focus-visible{outline:2px solid var(--model);outline-offset:-2px}.primary:focus-visible{outline-offset:2px}
button,.button,input,textarea{font:inherit;color:inherit;background:var(--card);border:1px solid var(--line);border-radius:8px;padding:5px 11px}
button,.button{display:inline-block;flex:none;font-size:13px;font-weight:500;cursor:pointer;text-align:center;white-space:nowrap}
button:hover,.button:hover{border-color:var(--soft)}[aria-busy=true]{opacity:.6}
.primary{background:var(--model);border-color:var(--model);color:var(--card)}.danger{color:var(--error)}
.scroll{overflow:auto;min-height:0;flex:1;scrollbar-width:thin}
.empty{margin:auto;padding:32px 12px;text-align:center;color:var(--soft)}
.note{color:var(--soft);font-size:12px}.more{display:block;padding:6px;text-align:center;font-size:13px;color:var(--model)}
.bar{display:flex;gap:6px;align-items:center;padding:0 14px;min-height:46px;border-bottom:1px solid var(--line)}
.bar h2{flex:1;white-space:nowrap;overflow:hidden;text-overflow:ellipsis}.bar button,.bar .button{padding:3px 10px}

.top{grid-column:1/-1;display:flex;gap:18px;align-items:center;padding:0 16px;background:var(--card);border-bottom:1px solid var(--line);white-space:nowrap}
.logo{flex:none;width:230px;display:flex;gap:9px;align-items:center;font-size:15px;letter-spacing:-.02em}
.logo::before{content:'';width:11px;height:11px;border:3px solid var(--model);border-right-color:var(--tool);border-radius:50%}
.agents{display:flex;gap:2px;padding:2px;border-radius:9px;background:var(--page);overflow:auto;scrollbar-width:none}
.agents a{flex:none;padding:3px 11px;border-radius:7px;font-size:13px;font-weight:500;color:var(--soft)}
.agents [aria-current=true]{background:var(--card);color:var(--ink);box-shadow:0 0 0 1px var(--line)}
.tabs{display:flex;flex:none;gap:18px;height:100%}
.tabs a{display:flex;gap:6px;align-items:center;font-weight:500;color:var(--soft);border-block:2px solid transparent}
.tabs [aria-current=true]{color:var(--ink);border-bottom-color:var(--model)}
.badge{padding:0 6px;border-radius:9px;font-size:11px;font-weight:600;background:var(--warn);color:var(--card)}
.module{margin-left:auto;overflow:hidden;text-overflow:ellipsis}
.module::before{content:'';display:inline-block;width:7px;height:7px;margin-right:7px;border-radius:50%;background:var(--c)}

.side{display:flex;flex-direction:column;gap:8px;padding:10px;border-right:1px solid var(--line)}.side input{width:100%;font-size:13px}
.filters{display:flex;justify-content:space-between;font-size:11.5px;color:var(--soft);white-space:nowrap}
.filters a{flex:none;padding:2px 5px;border-radius:6px}.filters [aria-current=true]{background:var(--line);color:var(--ink)}
.sessions a:not(.more){display:grid;grid-template-columns:1fr auto;column-gap:8px;align-items:baseline;padding:7px 9px;border-radius:8px;border:1px solid transparent}
.sessions a>*{white-space:nowrap;overflow:hidden;text-overflow:ellipsis}.sessions a>:nth-child(even){text-align:right}
.sessions b{font-size:13px;font-weight:500}.sessions a:hover,.sessions [aria-current=true]{background:var(--card)}
.sessions a[aria-current=true]{border-color:var(--line)}
.state{font-weight:600}.state.paused{color:var(--warn)}.state.running{color:var(--ok)}.state.interrupted{color:var(--error)}

.panes{display:grid;grid-template:minmax(0,1fr)/minmax(340px,4fr) 6fr}.pane{display:flex;flex-direction:column;min-height:0}
.chat{background:var(--card);border-right:1px solid var(--line)}
#messages,.turn{display:flex;flex-direction:column;gap:8px}#messages{padding:16px}#messages>*{flex:none}
.bubble{white-space:pre-wrap}.bubble.aside{font-size:12px;color:var(--soft)}.unsent{opacity:.6}
.bubble.user{align-self:end;max-width:88%;padding:7px 13px;border-radius:16px 16px 4px;background:color-mix(in srgb,var(--model) 13%,transparent)}
.chip{align-self:start;max-width:100%;display:flex;gap:7px;align-items:center;padding:3px 10px;border:1px solid var(--line);border-radius:8px;white-space:nowrap}
.chip:hover{background:var(--page)}.chip i{font-style:normal;font-size:12px;color:var(--c)}.chip i,.chip code{flex:none}
.chip small{overflow:hidden;text-overflow:ellipsis}
.actions{display:flex;margin:-4px -6px 0}.actions button{border:0;padding:1px 6px;font-size:12px;font-weight:400;color:var(--soft)}
.actions button:hover{color:var(--model)}
.typing{display:flex;gap:4px;padding:8px 0}.typing i{width:6px;height:6px;border-radius:50%;background:var(--soft)}
@media(prefers-reduced-motion:no-preference){.typing i{animation:pulse 1s infinite alternate}
.typing i+i{animation-delay:.25s}.typing i+i+i{animation-delay:.5s}}@keyframes pulse{to{opacity:.2}}
.welcome{margin:auto;width:min(100%,360px);display:grid;gap:8px;text-align:center}.welcome p{color:var(--soft);margin-bottom:10px}
.welcome button{padding:9px 12px;white-space:normal;font-weight:400}
.composer{display:flex;gap:8px;align-items:end;padding:12px 14px;border-top:1px solid var(--line)}
.composer textarea{flex:1;resize:none;field-sizing:content;max-height:12em;padding:7px 11px}.composer button{padding:8px 14px}
.task{display:flex;gap:8px;align-items:center}.task button{margin-left:auto}
.wait,.problem{display:grid;gap:8px;padding:12px 14px;border-radius:10px;border:1px solid color-mix(in srgb,var(--c) 35%,var(--line));
background:color-mix(in srgb,var(--c) 5%,var(--card))}.problem b,.problem h1{color:var(--c)}.problem>p{white-space:pre-wrap}
.problem>button{justify-self:start}
.title{display:flex;flex-wrap:wrap;gap:0 7px;align-items:baseline}.title span{color:var(--c);font-weight:500}.title small{margin-left:auto}
.wait dl{display:grid;grid-template-columns:auto 1fr;gap:2px 14px;align-items:baseline;max-height:18em;overflow:auto}.wait dd{white-space:pre-wrap}
.choices,.choices form{display:flex;flex-wrap:wrap;gap:6px;align-items:start}.choices summary{list-style:none}
.choices>form:has([required]),.choices details[open],.choices textarea{flex:1 0 100%}.choices details form{margin-top:6px}.choices input{flex:1}
.choices:has([open])>:not([open]){display:none}.choices [open]>summary::before{content:'✕ '}

#cards{display:flex;flex-direction:column;gap:12px;padding:14px}#cards>*{flex:none}.trace .card{overflow:hidden;padding-bottom:4px}
.trace .row,.trace .axis,.branches .row,.branches .axis{grid-template-columns:1fr 68px 46px 24%;gap:10px}
.row[aria-current=true]{background:color-mix(in srgb,var(--model) 11%,transparent)}
.pager{display:flex;gap:14px;align-items:baseline;padding:6px 16px;font-size:12px;color:var(--model)}.pager small{flex:1}
.inspector{flex:0 0 50%;min-height:0;display:flex;flex-direction:column;background:var(--card);border-top:1px solid var(--line)}
.inspector .scroll{padding:10px 14px}.inspector .scroll>*{margin-bottom:6px}.inspector .texts{padding:4px 0 0}.inspector .texts div{flex-basis:100%}
div.entry,.entry summary{display:grid;grid-template-columns:64px 1fr;gap:8px;align-items:baseline}
.entry pre{padding:4px 9px;background:var(--page);border-color:transparent}.entry .entry{margin-top:6px}
.entry summary>:last-child{padding:4px 10px;font-size:12px}.entry summary>:last-child::before{content:'▸ '}
.entry[open]>summary>:last-child::before{content:'▾ '}.left-out summary span{color:var(--c);font-weight:500}
.role{font-weight:500}.role.assistant{color:var(--model)}.role.tool{color:var(--tool)}

.sheet{overflow:auto;padding:22px 26px;display:flex;flex-direction:column;gap:14px}.sheet>*{flex:none}
.sheet .bar{padding:0;border:0;flex-wrap:wrap}.sheet .columns{height:150px}
.waiting{max-width:720px;padding:12px 14px;display:grid;gap:10px}
.branches{display:grid;grid-template-columns:1fr 1fr;gap:14px;align-items:start}.branches label{display:none}.branches>div{display:grid;gap:10px}
table{border-spacing:0;padding:6px 8px}th,td{padding:6px 10px;text-align:right}th:first-child{text-align:left}td:last-child{width:45%}
.meter,.meter i{display:block;height:10px;border-radius:3px;overflow:hidden;background:var(--c)}.meter i{border-radius:0}

.overlay{position:fixed;inset:0;display:grid;place-items:center;padding:20px;background:color-mix(in srgb,var(--page) 80%,transparent)}
.overlay .problem{width:min(760px,100%);padding:22px;gap:12px}
.toast{position:fixed;top:58px;left:50%;translate:-50%;max-width:min(640px,92vw);padding:9px 16px;border-radius:10px;
background:var(--ink);color:var(--card);white-space:pre-wrap;box-shadow:0 6px 24px #0003}.toast.error{background:var(--error)}
@media(max-width:1000px){#app{display:block;height:auto}.top{height:48px;gap:12px}.logo{width:auto}.module{display:none}
.side{max-height:36dvh}.panes,.branches{display:block}.pane{height:85dvh}}
@media(max-width:700px){.logo{display:none}.trace .row,.trace .axis,.branches .row,.branches .axis{grid-template-columns:1fr 46px 20%}}
`
