// The benchmark's peers are not installed for type checking, so what they export is untyped.
declare module '@ai-sdk/openai-compatible';
declare module 'ai';
declare module 'zod';
