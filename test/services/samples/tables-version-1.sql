-- A pg_dump of tables that loopwright 0.1.0 wrote: finished, paused and crashed runs, and every type of entry.
CREATE TABLE public.loopwright_entries (
    log_id uuid NOT NULL,
    seq integer NOT NULL,
    entry text NOT NULL
);
CREATE TABLE public.loopwright_sessions (
    key uuid NOT NULL,
    session_id text NOT NULL,
    log_id uuid NOT NULL,
    log_version integer NOT NULL,
    entries integer DEFAULT 0 NOT NULL,
    bytes bigint DEFAULT 0 NOT NULL,
    running boolean DEFAULT false NOT NULL,
    holder uuid,
    expires_at timestamp with time zone NOT NULL,
    updated_at timestamp with time zone DEFAULT now() NOT NULL
)
WITH (fillfactor='70');
CREATE VIEW public.loopwright_facts AS
 SELECT s.session_id,
    e.log_id,
    e.seq,
    f.parent,
    (f.entry ->> 'type'::text) AS type,
    to_timestamp((((f.entry ->> 'at'::text))::double precision / (1000)::double precision)) AS at,
    f.entry
   FROM ((public.loopwright_sessions s
     JOIN public.loopwright_entries e USING (log_id))
     CROSS JOIN LATERAL ( WITH RECURSIVE nested(parent, entry) AS (
                 SELECT ''::text AS "?column?",
                    (regexp_replace(e.entry, '(?<!\\)((?:\\\\)*)\\u(?:0000|d[89a-f][0-9a-f]{2})(?:\\u(?:0000|d[89a-f][0-9a-f]{2}))*'::text, '\1\\ufffd'::text, 'g'::text))::jsonb AS regexp_replace
                UNION ALL
                 SELECT ((nested_1.parent || '/'::text) || (nested_1.entry ->> 'callId'::text)),
                    (nested_1.entry -> 'entry'::text)
                   FROM nested nested_1
                  WHERE ((nested_1.entry ->> 'type'::text) = 'delegated'::text)
                )
         SELECT nested.parent,
            nested.entry
           FROM nested
          WHERE ((nested.entry ->> 'type'::text) <> 'delegated'::text)) f);
CREATE TABLE public.loopwright_schema (
    version integer NOT NULL
);
CREATE VIEW public.loopwright_spend AS
 SELECT loopwright_facts.session_id,
    loopwright_facts.at,
    loopwright_facts.type,
    (loopwright_facts.entry ->> 'model'::text) AS model,
    ((loopwright_facts.entry #>> '{usage,inputTokens}'::text[]))::numeric AS input_tokens,
    ((loopwright_facts.entry #>> '{usage,outputTokens}'::text[]))::numeric AS output_tokens,
    ((loopwright_facts.entry ->> 'costUsd'::text))::numeric AS cost_usd
   FROM public.loopwright_facts
  WHERE (loopwright_facts.type = ANY (ARRAY['modelReplied'::text, 'modelFailed'::text, 'compacted'::text]));
CREATE VIEW public.loopwright_tool_calls AS
 SELECT loopwright_facts.session_id,
    call_id.call_id,
    min((said.value ->> 'name'::text)) AS tool,
    min(loopwright_facts.at) AS at,
    COALESCE(min((said.value ->> 'status'::text)), 'pending'::text) AS status,
    min((said.value #>> '{error,kind}'::text[])) AS error_kind,
    min((said.value #>> '{error,message}'::text[])) AS error_message,
    min(((said.value ->> 'durationMs'::text))::double precision) AS duration_ms,
    (array_agg((said.value -> 'input'::text) ORDER BY loopwright_facts.seq DESC) FILTER (WHERE (said.value ? 'input'::text)))[1] AS input,
    (array_agg((said.value -> 'output'::text)) FILTER (WHERE (said.value ? 'output'::text)))[1] AS output
   FROM ((public.loopwright_facts
     CROSS JOIN LATERAL jsonb_array_elements(
        CASE loopwright_facts.type
            WHEN 'modelReplied'::text THEN (loopwright_facts.entry -> 'content'::text)
            WHEN 'paused'::text THEN (loopwright_facts.entry -> 'pending'::text)
            ELSE jsonb_build_array(loopwright_facts.entry)
        END) said(value))
     CROSS JOIN LATERAL COALESCE((said.value ->> 'callId'::text), (said.value ->> 'id'::text)) call_id(call_id))
  WHERE (call_id.call_id IS NOT NULL)
  GROUP BY loopwright_facts.session_id, loopwright_facts.parent, call_id.call_id;
INSERT INTO public.loopwright_entries VALUES ('c276c6ad-de25-4741-b066-34819f35968b', 1, '{"type":"seeded","at":1798893703675,"messages":[{"role":"user","content":[{"type":"text","text":"Hello"}]},{"role":"assistant","content":[{"type":"text","text":"你好"}]}]}');
INSERT INTO public.loopwright_entries VALUES ('c276c6ad-de25-4741-b066-34819f35968b', 2, '{"type":"turnStarted","at":1798893703675,"agent":"support","runId":"5033d7c2-c74e-45ad-81ab-36a9d7d04ad3","input":[{"type":"text","text":"My parcel is lost."},{"type":"image","mediaType":"image/png","data":"iVBORwD/"},{"type":"document","mediaType":"application/pdf","name":"receipt.pdf","data":"JVBERi0xLjc="}],"request":{"id":"first","fingerprint":"0t91s2z0b9gojo"}}');
INSERT INTO public.loopwright_entries VALUES ('c276c6ad-de25-4741-b066-34819f35968b', 3, '{"type":"modelFailed","at":1798893703680,"model":"scripted","error":{"code":"throttled","message":"Slow down."},"usage":{"inputTokens":0,"outputTokens":0,"cacheReadTokens":0,"cacheWriteTokens":0,"reasoningTokens":0},"startedAt":1798893703679,"durationMs":1}');
INSERT INTO public.loopwright_entries VALUES ('c276c6ad-de25-4741-b066-34819f35968b', 4, '{"type":"modelReplied","at":1798893703682,"model":"scripted","content":[{"type":"toolCall","id":"call_1","name":"ask_clerk","input":{"input":"Where is it?"}}],"ending":"complete","finishReason":"tool_calls","usage":{"inputTokens":100,"outputTokens":10,"cacheReadTokens":0,"cacheWriteTokens":0,"reasoningTokens":0},"costUsd":0.12,"attempts":2,"startedAt":1798893703679,"firstTokenMs":3,"durationMs":3,"context":{"budgetTokens":119808,"estimatedTokens":3149,"messages":3,"omittedMessages":0}}');
INSERT INTO public.loopwright_entries VALUES ('c276c6ad-de25-4741-b066-34819f35968b', 5, '{"type":"toolStarted","at":1798893703683,"callId":"call_1","safe":true}');
INSERT INTO public.loopwright_entries VALUES ('c276c6ad-de25-4741-b066-34819f35968b', 6, '{"type":"delegated","at":1798893703686,"callId":"call_1","entry":{"type":"turnStarted","at":1798893703686,"agent":"clerk","runId":"63bc4919-c0ad-434d-b36d-3cee63eb7551","input":[{"type":"text","text":"Where is it?"}]}}');
INSERT INTO public.loopwright_entries VALUES ('c276c6ad-de25-4741-b066-34819f35968b', 7, '{"type":"delegated","at":1798893703687,"callId":"call_1","entry":{"type":"modelReplied","at":1798893703687,"model":"scripted","content":[{"type":"toolCall","id":"call_1","name":"track","input":{}}],"ending":"complete","finishReason":"tool_calls","usage":{"inputTokens":100,"outputTokens":10,"cacheReadTokens":0,"cacheWriteTokens":0,"reasoningTokens":0},"costUsd":0.12,"attempts":1,"startedAt":1798893703686,"firstTokenMs":1,"durationMs":1,"context":{"budgetTokens":119808,"estimatedTokens":38,"messages":1,"omittedMessages":0}}}');
INSERT INTO public.loopwright_entries VALUES ('c276c6ad-de25-4741-b066-34819f35968b', 8, '{"type":"delegated","at":1798893703687,"callId":"call_1","entry":{"type":"toolStarted","at":1798893703687,"callId":"call_1","safe":true}}');
INSERT INTO public.loopwright_entries VALUES ('c276c6ad-de25-4741-b066-34819f35968b', 9, '{"type":"delegated","at":1798893703688,"callId":"call_1","entry":{"type":"toolFinished","at":1798893703688,"callId":"call_1","status":"error","content":[{"type":"text","text":"The call is invalid. No such parcel: \u0000\ud800 \\u0000"}],"attempts":1,"startedAt":1798893703687,"queuedMs":0,"durationMs":1,"error":{"kind":"invalid_input","message":"No such parcel: \u0000\ud800 \\u0000"}}}');
INSERT INTO public.loopwright_entries VALUES ('c276c6ad-de25-4741-b066-34819f35968b', 10, '{"type":"delegated","at":1798893703689,"callId":"call_1","entry":{"type":"modelReplied","at":1798893703689,"model":"scripted","content":[{"type":"text","text":"Lost."}],"ending":"complete","finishReason":"stop","usage":{"inputTokens":100,"outputTokens":10,"cacheReadTokens":0,"cacheWriteTokens":0,"reasoningTokens":0},"costUsd":0.12,"attempts":1,"startedAt":1798893703689,"firstTokenMs":0,"durationMs":0,"context":{"budgetTokens":119808,"estimatedTokens":65,"messages":3,"omittedMessages":0}}}');
INSERT INTO public.loopwright_entries VALUES ('c276c6ad-de25-4741-b066-34819f35968b', 11, '{"type":"delegated","at":1798893703689,"callId":"call_1","entry":{"type":"turnEnded","at":1798893703689,"stopReason":"completed","text":"Lost."}}');
INSERT INTO public.loopwright_entries VALUES ('c276c6ad-de25-4741-b066-34819f35968b', 12, '{"type":"toolFinished","at":1798893703690,"callId":"call_1","status":"ok","output":"Lost.","attempts":1,"startedAt":1798893703683,"queuedMs":1,"durationMs":7,"sideEffect":true}');
INSERT INTO public.loopwright_entries VALUES ('c276c6ad-de25-4741-b066-34819f35968b', 13, '{"type":"modelReplied","at":1798893703691,"model":"scripted","content":[{"type":"toolCall","id":"call_2","name":"refund","input":{"amount":50}}],"ending":"complete","finishReason":"tool_calls","usage":{"inputTokens":100,"outputTokens":10,"cacheReadTokens":0,"cacheWriteTokens":0,"reasoningTokens":0},"costUsd":0.12,"attempts":1,"startedAt":1798893703691,"firstTokenMs":0,"durationMs":0,"context":{"budgetTokens":119808,"estimatedTokens":3172,"messages":5,"omittedMessages":0}}');
INSERT INTO public.loopwright_entries VALUES ('c276c6ad-de25-4741-b066-34819f35968b', 14, '{"type":"paused","at":1798893703691,"pending":[{"id":"call_2","name":"refund","input":{"amount":50}}]}');
INSERT INTO public.loopwright_entries VALUES ('c276c6ad-de25-4741-b066-34819f35968b', 15, '{"type":"resumed","at":1798893703694}');
INSERT INTO public.loopwright_entries VALUES ('c276c6ad-de25-4741-b066-34819f35968b', 16, '{"type":"decided","callId":"call_2","approved":true,"input":{"amount":40},"at":1798893703694}');
INSERT INTO public.loopwright_entries VALUES ('c276c6ad-de25-4741-b066-34819f35968b', 17, '{"type":"toolStarted","at":1798893703694,"callId":"call_2","safe":false}');
INSERT INTO public.loopwright_entries VALUES ('c276c6ad-de25-4741-b066-34819f35968b', 18, '{"type":"toolFinished","at":1798893703695,"callId":"call_2","status":"ok","output":{"amount":40},"content":[{"type":"text","text":"The approver changed the arguments to {\"amount\":40}.\n"},{"type":"text","text":"{\"amount\":40}"}],"attempts":1,"startedAt":1798893703694,"queuedMs":0,"durationMs":1,"sideEffect":true}');
INSERT INTO public.loopwright_entries VALUES ('c276c6ad-de25-4741-b066-34819f35968b', 19, '{"type":"modelReplied","at":1798893703696,"model":"scripted","content":[{"type":"reasoning","text":"The amount was edited."},{"type":"text","text":"Refunded 40."}],"ending":"complete","finishReason":"stop","usage":{"inputTokens":100,"outputTokens":10,"cacheReadTokens":0,"cacheWriteTokens":0,"reasoningTokens":0},"costUsd":0.12,"attempts":1,"startedAt":1798893703696,"firstTokenMs":0,"durationMs":0,"context":{"budgetTokens":119808,"estimatedTokens":3207,"messages":7,"omittedMessages":0}}');
INSERT INTO public.loopwright_entries VALUES ('c276c6ad-de25-4741-b066-34819f35968b', 20, '{"type":"turnEnded","at":1798893703696,"stopReason":"completed","text":"Refunded 40."}');
INSERT INTO public.loopwright_entries VALUES ('c276c6ad-de25-4741-b066-34819f35968b', 21, '{"type":"turnStarted","at":1798893703698,"agent":"support","runId":"37f0f704-bdb3-4118-89d8-58b33641a1e7","input":[{"type":"text","text":"Look again."}],"limits":{"maxRounds":2,"maxTokens":null}}');
INSERT INTO public.loopwright_entries VALUES ('c276c6ad-de25-4741-b066-34819f35968b', 22, '{"type":"compacted","at":1798893703699,"reason":"budget","strategies":["slidingWindow"],"tokensBefore":3100,"tokensAfter":3088,"usage":{"inputTokens":0,"outputTokens":0,"cacheReadTokens":0,"cacheWriteTokens":0,"reasoningTokens":0},"startedAt":1798893703698,"durationMs":1,"view":[[2,9]]}');
INSERT INTO public.loopwright_entries VALUES ('c276c6ad-de25-4741-b066-34819f35968b', 23, '{"type":"modelReplied","at":1798893703700,"model":"scripted","content":[{"type":"toolCall","id":"call_3","name":"track","input":{}}],"ending":"complete","finishReason":"tool_calls","usage":{"inputTokens":100,"outputTokens":10,"cacheReadTokens":0,"cacheWriteTokens":0,"reasoningTokens":0},"costUsd":0.12,"attempts":1,"startedAt":1798893703699,"firstTokenMs":1,"durationMs":1,"context":{"budgetTokens":119808,"estimatedTokens":3215,"messages":7,"omittedMessages":2}}');
INSERT INTO public.loopwright_entries VALUES ('c276c6ad-de25-4741-b066-34819f35968b', 24, '{"type":"toolStarted","at":1798893703700,"callId":"call_3","safe":true}');
INSERT INTO public.loopwright_entries VALUES ('c276c6ad-de25-4741-b066-34819f35968b', 25, '{"type":"toolFinished","at":1798893703700,"callId":"call_3","status":"error","content":[{"type":"text","text":"The call is invalid. No such parcel: \u0000\ud800 \\u0000"}],"attempts":1,"startedAt":1798893703700,"queuedMs":0,"durationMs":0,"error":{"kind":"invalid_input","message":"No such parcel: \u0000\ud800 \\u0000"}}');
INSERT INTO public.loopwright_entries VALUES ('c276c6ad-de25-4741-b066-34819f35968b', 26, '{"type":"noticed","at":1798893703701,"reason":"last_round","text":"No more tools can be used for this request. Answer now with what you have, and say what is still undone."}');
INSERT INTO public.loopwright_entries VALUES ('c276c6ad-de25-4741-b066-34819f35968b', 27, '{"type":"modelReplied","at":1798893703702,"model":"scripted","content":[{"type":"text","text":"It is still lost."}],"ending":"complete","finishReason":"stop","usage":{"inputTokens":100,"outputTokens":10,"cacheReadTokens":0,"cacheWriteTokens":0,"reasoningTokens":0},"costUsd":0.12,"attempts":1,"startedAt":1798893703702,"firstTokenMs":0,"durationMs":0,"context":{"budgetTokens":119808,"estimatedTokens":3272,"messages":10,"omittedMessages":2}}');
INSERT INTO public.loopwright_entries VALUES ('c276c6ad-de25-4741-b066-34819f35968b', 28, '{"type":"turnEnded","at":1798893703702,"stopReason":"max_rounds","text":"It is still lost."}');
INSERT INTO public.loopwright_entries VALUES ('c276c6ad-de25-4741-b066-34819f35968b', 29, '{"type":"turnStarted","at":1798893703704,"agent":"support","runId":"799ce57e-66e0-41b8-969a-0c6eb930e1fb","input":[{"type":"text","text":"And the postage?"}],"limits":{"maxRounds":2}}');
INSERT INTO public.loopwright_entries VALUES ('c276c6ad-de25-4741-b066-34819f35968b', 30, '{"type":"compacted","at":1798893703704,"reason":"budget","strategies":["slidingWindow"],"tokensBefore":3162,"tokensAfter":81,"usage":{"inputTokens":0,"outputTokens":0,"cacheReadTokens":0,"cacheWriteTokens":0,"reasoningTokens":0},"startedAt":1798893703704,"durationMs":0,"view":[[6,12]]}');
INSERT INTO public.loopwright_entries VALUES ('c276c6ad-de25-4741-b066-34819f35968b', 31, '{"type":"modelReplied","at":1798893703705,"model":"scripted","content":[{"type":"toolCall","id":"call_4","name":"refund","input":{"amount":10}}],"ending":"complete","finishReason":"tool_calls","usage":{"inputTokens":100,"outputTokens":10,"cacheReadTokens":0,"cacheWriteTokens":0,"reasoningTokens":0},"costUsd":0.12,"attempts":1,"startedAt":1798893703704,"firstTokenMs":1,"durationMs":1,"context":{"budgetTokens":119808,"estimatedTokens":208,"messages":6,"omittedMessages":8}}');
INSERT INTO public.loopwright_entries VALUES ('c276c6ad-de25-4741-b066-34819f35968b', 32, '{"type":"paused","at":1798893703705,"pending":[{"id":"call_4","name":"refund","input":{"amount":10}}]}');
INSERT INTO public.loopwright_entries VALUES ('bbcf9538-8a8d-46e3-978b-d6b0fcad849b', 1, '{"type":"turnStarted","at":1798893703707,"runId":"6da1c19e-190e-4b6c-a293-33f0f0783b7b","input":[{"type":"text","text":"refund A"}],"request":{"id":"r","fingerprint":"0cla5d215nucc5"}}');
INSERT INTO public.loopwright_entries VALUES ('bbcf9538-8a8d-46e3-978b-d6b0fcad849b', 2, '{"type":"modelReplied","at":1798893703709,"model":"scripted","content":[{"type":"toolCall","id":"call_1","name":"refund","input":{"order":"A"}},{"type":"toolCall","id":"call_2","name":"look_up","input":{"order":"A"}}],"ending":"complete","finishReason":"tool_calls","usage":{"inputTokens":118,"outputTokens":22,"cacheReadTokens":0,"cacheWriteTokens":0,"reasoningTokens":0},"attempts":1,"startedAt":1798893703708,"firstTokenMs":1,"durationMs":1,"context":{"budgetTokens":119808,"estimatedTokens":118,"messages":1,"omittedMessages":0}}');
INSERT INTO public.loopwright_entries VALUES ('bbcf9538-8a8d-46e3-978b-d6b0fcad849b', 3, '{"type":"toolStarted","at":1798893703710,"callId":"call_1","safe":false}');
INSERT INTO public.loopwright_entries VALUES ('bbcf9538-8a8d-46e3-978b-d6b0fcad849b', 4, '{"type":"toolStarted","at":1798893703710,"callId":"call_2","safe":true}');
INSERT INTO public.loopwright_entries VALUES ('bbcf9538-8a8d-46e3-978b-d6b0fcad849b', 5, '{"type":"toolFinished","at":1798893703711,"callId":"call_2","status":"ok","output":"shipped","attempts":1,"startedAt":1798893703710,"queuedMs":1,"durationMs":1}');
INSERT INTO public.loopwright_entries VALUES ('bbcf9538-8a8d-46e3-978b-d6b0fcad849b', 6, '{"type":"toolFinished","at":1798893703711,"callId":"call_1","status":"ok","output":"refunded A","attempts":1,"startedAt":1798893703710,"queuedMs":1,"durationMs":1,"sideEffect":true}');
INSERT INTO public.loopwright_entries VALUES ('bbcf9538-8a8d-46e3-978b-d6b0fcad849b', 7, '{"type":"modelReplied","at":1798893703713,"model":"scripted","content":[{"type":"text","text":"turn 1"}],"ending":"complete","finishReason":"stop","usage":{"inputTokens":153,"outputTokens":6,"cacheReadTokens":0,"cacheWriteTokens":0,"reasoningTokens":0},"attempts":1,"startedAt":1798893703712,"firstTokenMs":1,"durationMs":1,"context":{"budgetTokens":119808,"estimatedTokens":153,"messages":4,"omittedMessages":0}}');
INSERT INTO public.loopwright_entries VALUES ('bbcf9538-8a8d-46e3-978b-d6b0fcad849b', 8, '{"type":"turnEnded","at":1798893703713,"stopReason":"completed","text":"turn 1"}');
INSERT INTO public.loopwright_entries VALUES ('958ea7b1-24fa-4ca6-942e-2a1eb9a0a500', 1, '{"type":"turnStarted","at":1798893703715,"runId":"4e5c8279-1bb9-46ad-a4a9-7d41a62d27f2","input":[{"type":"text","text":"refund_large B"}]}');
INSERT INTO public.loopwright_entries VALUES ('958ea7b1-24fa-4ca6-942e-2a1eb9a0a500', 2, '{"type":"modelReplied","at":1798893703717,"model":"scripted","content":[{"type":"toolCall","id":"call_3","name":"refund_large","input":{"order":"B"}},{"type":"toolCall","id":"call_4","name":"look_up","input":{"order":"B"}}],"ending":"complete","finishReason":"tool_calls","usage":{"inputTokens":120,"outputTokens":24,"cacheReadTokens":0,"cacheWriteTokens":0,"reasoningTokens":0},"attempts":1,"startedAt":1798893703716,"firstTokenMs":1,"durationMs":1,"context":{"budgetTokens":119808,"estimatedTokens":120,"messages":1,"omittedMessages":0}}');
INSERT INTO public.loopwright_entries VALUES ('958ea7b1-24fa-4ca6-942e-2a1eb9a0a500', 3, '{"type":"toolStarted","at":1798893703717,"callId":"call_4","safe":true}');
INSERT INTO public.loopwright_entries VALUES ('958ea7b1-24fa-4ca6-942e-2a1eb9a0a500', 4, '{"type":"toolFinished","at":1798893703718,"callId":"call_4","status":"ok","output":"shipped","attempts":1,"startedAt":1798893703717,"queuedMs":0,"durationMs":1}');
INSERT INTO public.loopwright_entries VALUES ('958ea7b1-24fa-4ca6-942e-2a1eb9a0a500', 5, '{"type":"paused","at":1798893703719,"pending":[{"id":"call_3","name":"refund_large","input":{"order":"B"}}]}');
INSERT INTO public.loopwright_entries VALUES ('de6376d8-0c8a-4c59-a226-aff78eba7da8', 1, '{"type":"turnStarted","at":1798893703722,"runId":"84bba3c7-ab64-4483-8014-dd9879ee363c","input":[{"type":"text","text":"refund C"}]}');
INSERT INTO public.loopwright_entries VALUES ('de6376d8-0c8a-4c59-a226-aff78eba7da8', 2, '{"type":"modelReplied","at":1798893703724,"model":"scripted","content":[{"type":"toolCall","id":"call_1","name":"refund","input":{"order":"C"}},{"type":"toolCall","id":"call_2","name":"look_up","input":{"order":"C"}}],"ending":"complete","finishReason":"tool_calls","usage":{"inputTokens":118,"outputTokens":22,"cacheReadTokens":0,"cacheWriteTokens":0,"reasoningTokens":0},"attempts":1,"startedAt":1798893703723,"firstTokenMs":1,"durationMs":1,"context":{"budgetTokens":119808,"estimatedTokens":118,"messages":1,"omittedMessages":0}}');
INSERT INTO public.loopwright_entries VALUES ('de6376d8-0c8a-4c59-a226-aff78eba7da8', 3, '{"type":"toolStarted","at":1798893703724,"callId":"call_1","safe":false}');
INSERT INTO public.loopwright_entries VALUES ('de6376d8-0c8a-4c59-a226-aff78eba7da8', 4, '{"type":"toolStarted","at":1798893703724,"callId":"call_2","safe":true}');
INSERT INTO public.loopwright_entries VALUES ('de6376d8-0c8a-4c59-a226-aff78eba7da8', 5, '{"type":"toolFinished","at":1798893703725,"callId":"call_2","status":"ok","output":"shipped","attempts":1,"startedAt":1798893703724,"queuedMs":0,"durationMs":1}');
INSERT INTO public.loopwright_entries VALUES ('b65c54ca-d1d4-41c0-9c32-576906fd9d2d', 1, '{"type":"turnStarted","at":1798893704029,"runId":"228f01a1-49a2-4457-8ca3-7e170ce92a26","input":[{"type":"text","text":"refund D"}]}');
INSERT INTO public.loopwright_schema VALUES (1);
INSERT INTO public.loopwright_sessions VALUES ('8e649a9a-bd9d-d004-ffd4-77ee837e759a', 'Sample/订单 1', 'c276c6ad-de25-4741-b066-34819f35968b', 1, 32, 8220, false, NULL, '2027-01-02 12:41:53.705493+00', '2027-01-02 12:41:43.705357+00');
INSERT INTO public.loopwright_sessions VALUES ('37782e72-c5c3-185c-c4dc-ee32cfd23afd', 'idle', 'bbcf9538-8a8d-46e3-978b-d6b0fcad849b', 1, 8, 1697, false, NULL, '2027-01-02 12:41:53.713824+00', '2027-01-02 12:41:43.713687+00');
INSERT INTO public.loopwright_sessions VALUES ('c39e0b24-3344-73a1-5cee-f0888d191e33', 'paused', '958ea7b1-24fa-4ca6-942e-2a1eb9a0a500', 1, 5, 1017, false, NULL, '2027-01-02 12:41:53.719875+00', '2027-01-02 12:41:43.719716+00');
INSERT INTO public.loopwright_sessions VALUES ('9c44d2d9-f89e-2c06-b498-dbce2128393e', 'crashed in a tool', 'de6376d8-0c8a-4c59-a226-aff78eba7da8', 1, 5, 970, true, 'de6376d8-0c8a-4c59-a226-aff78eba7da8', '2027-01-02 12:41:53.725449+00', '2027-01-02 12:41:43.725311+00');
INSERT INTO public.loopwright_sessions VALUES ('b0796d33-faf6-92df-6120-751545e9e8a7', 'crashed in a model call', 'b65c54ca-d1d4-41c0-9c32-576906fd9d2d', 1, 1, 132, true, 'b65c54ca-d1d4-41c0-9c32-576906fd9d2d', '2027-01-02 12:41:54.029629+00', '2027-01-02 12:41:44.029397+00');
ALTER TABLE ONLY public.loopwright_entries
    ADD CONSTRAINT loopwright_entries_pkey PRIMARY KEY (log_id, seq);
ALTER TABLE ONLY public.loopwright_schema
    ADD CONSTRAINT loopwright_schema_pkey PRIMARY KEY (version);
ALTER TABLE ONLY public.loopwright_sessions
    ADD CONSTRAINT loopwright_sessions_log_id_key UNIQUE (log_id);
ALTER TABLE ONLY public.loopwright_sessions
    ADD CONSTRAINT loopwright_sessions_pkey PRIMARY KEY (key);
CREATE INDEX loopwright_sessions_key_idx ON public.loopwright_sessions USING btree (key) WHERE running;
ALTER TABLE ONLY public.loopwright_entries
    ADD CONSTRAINT loopwright_entries_log_id_fkey FOREIGN KEY (log_id) REFERENCES public.loopwright_sessions(log_id) ON DELETE CASCADE;
