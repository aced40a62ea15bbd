/** The whole style sheet of the page. `--c` is the colour of the thing at hand. */
export const STYLE = `
:root{color-scheme:light dark;--page:#f6f7f9;--card:#fff;--ink:#181c25;--soft:#646c7d;--line:#e4e7ed;
--model:#6355e8;--tool:#0b9488;--ok:#15803d;--warn:#b45f06;--error:#d92d3f;
--mono:ui-monospace,"JetBrains Mono",Menlo,Consolas,monospace}
@media(prefers-color-scheme:dark){:root{--page:#0e1116;--card:#171b23;--ink:#e7eaf0;--soft:#97a0b2;--line:#2a303c;
--model:#958bff;--tool:#2cc5b5;--ok:#4ccb7d;--warn:#f0a843;--error:#ff7583}}
*{box-sizing:border-box;margin:0;min-width:0}
body{max-width:1240px;margin:auto;padding:24px;display:grid;gap:14px;background:var(--page);color:var(--ink);
font:14px/1.5 Inter,system-ui,sans-serif;font-variant-numeric:tabular-nums;overflow-wrap:anywhere}
h1{font-size:22px;letter-spacing:-.02em}h2{font-size:14px}small,dt,figcaption span,.axis,label{color:var(--soft);font-size:12px}
.model{--c:var(--model)}.tool{--c:var(--tool)}.handoff,.run{--c:var(--model)}.compaction,.pause{--c:var(--soft)}
.good{--c:var(--ok)}.warn{--c:var(--warn)}.error{--c:var(--error)}
.card{background:var(--card);border:1px solid var(--line);border-radius:10px}
header,figcaption,.head{display:flex;flex-wrap:wrap;gap:4px 12px;align-items:center}
header dl,figcaption span,.head>:last-child{margin-left:auto}
header dl{display:flex;flex-wrap:wrap;gap:4px 30px}header dd{font-size:18px;font-weight:600;line-height:1.2}
.tag{flex:none;padding:1px 8px;border-radius:9px;font-size:12px;font-weight:500;color:var(--c);
background:color-mix(in srgb,var(--c) 12%,transparent)}
.charts{display:grid;grid-template-columns:repeat(auto-fit,minmax(min(340px,100%),1fr));gap:14px}figure{padding:12px 16px}
.columns{display:flex;align-items:end;justify-content:space-around;gap:10px;height:64px;margin:28px 0 18px;
border-bottom:1px solid var(--line)}.dense{gap:0}
.columns div{flex:1;max-width:56px;position:relative;background:var(--c);border-radius:4px 4px 0 0}
.dense div{border-radius:0}.columns div:hover{opacity:.7}
.columns b,.columns small{position:absolute;left:-20px;right:-20px;text-align:center;font-size:11px;font-weight:500}
.columns b{bottom:100%}.columns small{top:calc(100% + 3px)}.columns i{position:absolute;inset:auto 0 0;max-height:100%}
.key{display:inline-block;width:9px;height:9px;margin:0 4px 0 6px;border-radius:2px;background:var(--c)}
.columns i,.key.light{background:color-mix(in srgb,var(--c) 30%,var(--card))}
.head,.say,.finding{padding:9px 16px}.say,.finding{display:grid;grid-template-columns:64px 1fr;gap:8px;
border-top:1px solid var(--line);align-items:baseline}.say p{white-space:pre-wrap;max-height:16em;overflow:auto}
.finding{grid-template-columns:auto 1fr;background:color-mix(in srgb,var(--c) 4%,transparent)}.finding small{display:block}
.row,.axis{display:grid;grid-template-columns:1fr 92px 56px 36%;gap:12px;align-items:center;padding:0 16px;height:28px}
.axis{border-block:1px solid var(--line)}.axis>:last-child{display:flex;justify-content:space-between}
.axis>span,.row>small{text-align:right;white-space:nowrap}
details[style]{content-visibility:auto;contain-intrinsic-size:auto 28px}
summary{cursor:pointer}.row:hover,details[style][open]{background:var(--page)}
.name{display:flex;gap:8px;align-items:center;padding-left:calc(var(--in)*18px);white-space:nowrap;overflow:hidden}
.name b{flex:none;font-weight:500}.tool .name b{font:500 13px var(--mono)}.name small{overflow:hidden;text-overflow:ellipsis}
.name i{flex:none;min-width:18px;border-radius:5px;text-align:center;font:600 11px/18px Inter,system-ui;color:var(--c)}
.model .name i{background:var(--c);color:var(--card)}
.track{position:relative;height:100%;border-right:1px solid var(--line);
background:linear-gradient(90deg,var(--line) 1px,transparent 0) 0/25%}
.track i{position:absolute;top:8px;height:12px;min-width:3px;border-radius:3px;overflow:hidden;background:var(--c)}
.track u{display:block;height:100%;background:color-mix(in srgb,var(--c) 40%,var(--card))}
.pause .track i{top:2px;height:24px;background:none;border-left:2px dotted var(--c);border-radius:0}
.texts{display:flex;flex-wrap:wrap;gap:6px 12px;padding:2px 16px 12px calc(var(--in)*18px + 42px)}
.texts div{flex:1 1 280px}
pre{max-height:24em;overflow:auto;padding:6px 10px;border:1px solid var(--line);border-radius:6px;
background:var(--card);font:12px/1.5 var(--mono);white-space:pre-wrap}
article:has(:checked) details.ok{display:none}label input{vertical-align:-2px;margin-right:5px}
@media(max-width:700px){body{padding:10px}.row,.axis{grid-template-columns:1fr 48px 25%}
.row>:nth-child(2),.axis>:nth-child(2),.axis .mid{display:none}}
`
