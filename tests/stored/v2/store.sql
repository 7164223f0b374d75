SELECT pg_catalog.set_config('search_path', '', false);
CREATE TABLE public.purerec_answers (
    request text NOT NULL,
    account text NOT NULL,
    "time" bigint NOT NULL,
    answer text
);
CREATE TABLE public.purerec_erasures (
    digest text NOT NULL,
    "time" bigint NOT NULL
);
CREATE TABLE public.purerec_events (
    id bigint NOT NULL,
    account text NOT NULL,
    user_id text NOT NULL,
    item_id text NOT NULL,
    kind smallint NOT NULL,
    "time" bigint NOT NULL,
    quantity double precision,
    price double precision,
    order_id text,
    event_id text,
    is_feedback boolean NOT NULL,
    received bigint NOT NULL
);
ALTER TABLE public.purerec_events ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME public.purerec_events_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE public.purerec_items (
    item_id text NOT NULL,
    fields text NOT NULL,
    "time" bigint NOT NULL
);
CREATE TABLE public.purerec_merges (
    user_id text NOT NULL,
    account text NOT NULL
);
CREATE TABLE public.purerec_schema (
    version integer NOT NULL
);
CREATE TABLE public.purerec_slates (
    slate_id text NOT NULL,
    account text NOT NULL,
    "time" bigint NOT NULL,
    items text
);
INSERT INTO public.purerec_answers VALUES ('4dd79e5e295b7d38463b01e1', 'clicker', 1798885135676465, '{"items":[{"slate_id":"s762bcec2aacbdd2099f90bea","user_id":"clicker","slot":1,"item_id":"p009","propensity":1.0,"slot_propensity":1.0,"response":0.01156804207908408,"value":8.4,"cold":true,"lift":0.26430452189668285}],"slate_id":"s762bcec2aacbdd2099f90bea","arm":"paper","holdout":false,"unknown_items":0}');
INSERT INTO public.purerec_erasures VALUES ('dacc6c1930700359280dbec51cbdacfcf3e29fe9cb6c8ea8c35d2fff674b0351', 1798885135767579);
INSERT INTO public.purerec_events OVERRIDING SYSTEM VALUE VALUES (1, 'u000', 'u000', 'p013', 3, 1798885135558550, NULL, NULL, NULL, '934a98c834dd07977743c8d25c737759', true, 1798885135568500);
INSERT INTO public.purerec_events OVERRIDING SYSTEM VALUE VALUES (2, 'u001', 'u001', 'p041', 3, 1798885135576111, NULL, NULL, NULL, '1b72c8b69232ce67d2061685f1af3a20', true, 1798885135577247);
INSERT INTO public.purerec_events OVERRIDING SYSTEM VALUE VALUES (3, 'u002', 'u002', 'p048', 3, 1798885135583064, NULL, NULL, NULL, 'ecc220d733fc59667ae9aa8d239e0b83', true, 1798885135584055);
INSERT INTO public.purerec_events OVERRIDING SYSTEM VALUE VALUES (4, 'u003', 'u003', 'p043', 3, 1798885135589643, NULL, NULL, NULL, '356a0195a3493a486b10a298fd4c88be', true, 1798885135590650);
INSERT INTO public.purerec_events OVERRIDING SYSTEM VALUE VALUES (5, 'u004', 'u004', 'p017', 3, 1798885135594940, NULL, NULL, NULL, '6d5b0dab8a09ebba3a395e1f1e963fa0', true, 1798885135595917);
INSERT INTO public.purerec_events OVERRIDING SYSTEM VALUE VALUES (7, 'u006', 'u006', 'p013', 3, 1798885135604965, NULL, NULL, NULL, 'f76855d5d0d74ec4818fc5754c1ba427', true, 1798885135605878);
INSERT INTO public.purerec_events OVERRIDING SYSTEM VALUE VALUES (8, 'u007', 'u007', 'p013', 3, 1798885135612048, NULL, NULL, NULL, 'ec43229e2493e933e69e9b13097c005c', true, 1798885135615815);
INSERT INTO public.purerec_events OVERRIDING SYSTEM VALUE VALUES (9, 'u008', 'u008', 'p013', 3, 1798885135621935, NULL, NULL, NULL, 'ecbf686a2d4c67ce601de61bca6397cb', true, 1798885135623116);
INSERT INTO public.purerec_events OVERRIDING SYSTEM VALUE VALUES (10, 'u009', 'u009', 'p009', 3, 1798885135627629, NULL, NULL, NULL, '95efde7d22995e8f429fed95b73886cc', true, 1798885135628604);
INSERT INTO public.purerec_events OVERRIDING SYSTEM VALUE VALUES (11, 'u010', 'u010', 'p002', 3, 1798885135633029, NULL, NULL, NULL, '85662ca79317230c4d9421386337c7c2', true, 1798885135633964);
INSERT INTO public.purerec_events OVERRIDING SYSTEM VALUE VALUES (12, 'u011', 'u011', 'p043', 3, 1798885135637569, NULL, NULL, NULL, '67ee4a5e254b4edd24e5f1955211923d', true, 1798885135638405);
INSERT INTO public.purerec_events OVERRIDING SYSTEM VALUE VALUES (13, 'u012', 'u012', 'p013', 3, 1798885135642158, NULL, NULL, NULL, '8402b312ad8d9959334b8611a5c39488', true, 1798885135643001);
INSERT INTO public.purerec_events OVERRIDING SYSTEM VALUE VALUES (14, 'u013', 'u013', 'p045', 3, 1798885135646613, NULL, NULL, NULL, 'f0602edb026e82c481d6a6a28532f7c6', true, 1798885135647463);
INSERT INTO public.purerec_events OVERRIDING SYSTEM VALUE VALUES (15, 'u014', 'u014', 'p013', 3, 1798885135652369, NULL, NULL, NULL, '2bf42cf139db53e4fc04861911787360', true, 1798885135653264);
INSERT INTO public.purerec_events OVERRIDING SYSTEM VALUE VALUES (16, 'u015', 'u015', 'p013', 3, 1798885135656955, NULL, NULL, NULL, '1da264bdcfaae2c0cca67981b65592f9', true, 1798885135657815);
INSERT INTO public.purerec_events OVERRIDING SYSTEM VALUE VALUES (17, 'u016', 'u016', 'p013', 3, 1798885135661215, NULL, NULL, NULL, '4a113855bc761328898850f80c94b847', true, 1798885135662033);
INSERT INTO public.purerec_events OVERRIDING SYSTEM VALUE VALUES (18, 'u017', 'u017', 'p049', 3, 1798885135665477, NULL, NULL, NULL, 'be90064ef9fc3ae8c489fe9f902e81ef', true, 1798885135666287);
INSERT INTO public.purerec_events OVERRIDING SYSTEM VALUE VALUES (19, 'u018', 'u018', 'p042', 3, 1798885135669631, NULL, NULL, NULL, '92f7b83eaeebe7caf38aa625c10c6ed0', true, 1798885135670467);
INSERT INTO public.purerec_events OVERRIDING SYSTEM VALUE VALUES (20, 'clicker', 'clicker', 'p009', 1, 1798885135678438, NULL, NULL, NULL, 'd5d4c1ba7ee65a2161a8a43466a5432a', true, 1798885135679903);
INSERT INTO public.purerec_events OVERRIDING SYSTEM VALUE VALUES (21, 'u030', 'u030', 'p003', 3, 1724025600000000, 2, 4.5, 'o100', 'e1', false, 1798885135681777);
INSERT INTO public.purerec_events OVERRIDING SYSTEM VALUE VALUES (22, 'u030', 'u030', 'p006', 1, 1724029200000000, NULL, NULL, NULL, NULL, false, 1798885135681777);
INSERT INTO public.purerec_events OVERRIDING SYSTEM VALUE VALUES (23, 'u030', 'u030', 'p015', 4, 1724032800000000, NULL, NULL, NULL, NULL, false, 1798885135681777);
INSERT INTO public.purerec_events OVERRIDING SYSTEM VALUE VALUES (24, 'u031', 'visitor', 'p009', 2, 1724036400000000, NULL, NULL, NULL, NULL, false, 1798885135681777);
INSERT INTO public.purerec_items VALUES ('p012', '{"in_stock": false}', 1798885135684730);
INSERT INTO public.purerec_items VALUES ('p006', '{"price": 19.5, "offer": true}', 1798885135684730);
INSERT INTO public.purerec_items VALUES ('brand-new', '{"name": "Teapot", "category": "c1", "price": 12.0, "offer": true}', 1798885135684730);
INSERT INTO public.purerec_merges VALUES ('visitor', 'u031');
INSERT INTO public.purerec_schema VALUES (1);
INSERT INTO public.purerec_slates VALUES ('s7485b13054ba7628e866dd84', 'u000', 1798885135553936, '["p013", "p017", "p045", "p032"]');
INSERT INTO public.purerec_slates VALUES ('s1f97574aa7cbc8becfaabb1a', 'u001', 1798885135573358, '["p041", "p009", "p057", "p049"]');
INSERT INTO public.purerec_slates VALUES ('se142c4bb82719dd1595c9663', 'u002', 1798885135580707, '["p048", "p034", "p018", "p000"]');
INSERT INTO public.purerec_slates VALUES ('s39f4d7dfdd0cdefbc9df55f9', 'u003', 1798885135587434, '["p043", "p059", "p019", "p011"]');
INSERT INTO public.purerec_slates VALUES ('sbbc29ac92506690a57af6cdf', 'u004', 1798885135592609, '["p017", "p013", "p049", "p006"]');
INSERT INTO public.purerec_slates VALUES ('s2d89fa928371a5f5a14ff4f8', 'u006', 1798885135602807, '["p013", "p026", "p006", "p038"]');
INSERT INTO public.purerec_slates VALUES ('sdb246fd038dca2b769b63a0f', 'u007', 1798885135607598, '["p013", "p046", "p000", "p006"]');
INSERT INTO public.purerec_slates VALUES ('se9d14162933af6b4a6b6d9b9', 'u008', 1798885135618029, '["p013", "p045", "p017", "p049"]');
INSERT INTO public.purerec_slates VALUES ('s70fde829055a8febc37d7fc1', 'u009', 1798885135625041, '["p009", "p049", "p001", "p057"]');
INSERT INTO public.purerec_slates VALUES ('sd1d74c247ad1eb0f33644408', 'u010', 1798885135630527, '["p002", "p018", "p042", "p024"]');
INSERT INTO public.purerec_slates VALUES ('sa0281ddb8ae7d56ba96faae7', 'u011', 1798885135635634, '["p043", "p019", "p051", "p011"]');
INSERT INTO public.purerec_slates VALUES ('s1225b6c30070b03fc2584b64', 'u012', 1798885135639926, '["p013", "p017", "p045", "p012"]');
INSERT INTO public.purerec_slates VALUES ('sa5a34afbe2cd8ff43d2ad416', 'u013', 1798885135644515, '["p045", "p046", "p032", "p000"]');
INSERT INTO public.purerec_slates VALUES ('s8d2e7bec84b91e2ee985ea81', 'u014', 1798885135648993, '["p013", "p032", "p017", "p048"]');
INSERT INTO public.purerec_slates VALUES ('s69dbc5dd02247f879fda4d03', 'u015', 1798885135654824, '["p013", "p032", "p000", "p006"]');
INSERT INTO public.purerec_slates VALUES ('sb50efee19168976e9c22d394', 'u016', 1798885135659267, '["p013", "p017", "p046", "p019"]');
INSERT INTO public.purerec_slates VALUES ('s8296913bf73b05f1c59ffb94', 'u017', 1798885135663504, '["p049", "p009", "p033", "p001"]');
INSERT INTO public.purerec_slates VALUES ('s1fbfe0d8054d8b5df2aaf617', 'u018', 1798885135667754, '["p042", "p018", "p045", "p056"]');
INSERT INTO public.purerec_slates VALUES ('s5251821d5c79ad8f10667f2f', 'u019', 1798885135671983, '[]');
INSERT INTO public.purerec_slates VALUES ('s762bcec2aacbdd2099f90bea', 'clicker', 1798885135676465, '["p009"]');
SELECT pg_catalog.setval('public.purerec_events_id_seq', 25, true);
ALTER TABLE ONLY public.purerec_answers
    ADD CONSTRAINT purerec_answers_pkey PRIMARY KEY (request);
ALTER TABLE ONLY public.purerec_erasures
    ADD CONSTRAINT purerec_erasures_pkey PRIMARY KEY (digest);
ALTER TABLE ONLY public.purerec_events
    ADD CONSTRAINT purerec_events_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.purerec_items
    ADD CONSTRAINT purerec_items_pkey PRIMARY KEY (item_id);
ALTER TABLE ONLY public.purerec_merges
    ADD CONSTRAINT purerec_merges_pkey PRIMARY KEY (user_id);
ALTER TABLE ONLY public.purerec_slates
    ADD CONSTRAINT purerec_slates_pkey PRIMARY KEY (slate_id);
CREATE INDEX purerec_answers_by_account ON public.purerec_answers USING btree (account);
CREATE INDEX purerec_answers_by_time ON public.purerec_answers USING btree ("time");
CREATE INDEX purerec_erasures_by_time ON public.purerec_erasures USING btree ("time");
CREATE INDEX purerec_events_by_account ON public.purerec_events USING btree (account, "time", id);
CREATE UNIQUE INDEX purerec_events_once ON public.purerec_events USING btree (event_id) WHERE (event_id IS NOT NULL);
CREATE INDEX purerec_items_by_time ON public.purerec_items USING btree ("time");
CREATE INDEX purerec_merges_by_account ON public.purerec_merges USING btree (account);
CREATE INDEX purerec_slates_by_account ON public.purerec_slates USING btree (account, "time");
CREATE INDEX purerec_slates_by_time ON public.purerec_slates USING btree ("time");
